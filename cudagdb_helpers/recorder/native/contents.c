/* Keeps, for each buffer that may be scanned, the type of its elements and whether it has been filled.
 *
 * A type is never guessed. It is PyTorch's for its tensor, or else that of a kernel's parameter or a Python array that
 * points to the buffer's start. A buffer that is passed as two types is left alone from then on.
 */
#include "lineage.h"

static bool has_typed;
static Map written_whole; /* the calls whose results have been seen to be written whole */

static Format format_of(Shape shape) {
  static const Format BY_SCALAR_TYPE[] = {[3] = INT32,   [4] = INT64,   [5] = FLOAT16,  [6] = FLOAT32,
                                          [7] = FLOAT64, [8] = FLOAT16, [9] = FLOAT32,  [10] = FLOAT64,
                                          [23] = E5M2,   [24] = E4M3,   [15] = BFLOAT16};
  if (!shape.type) return UNTYPED;
  return (shape.type <= COUNT(BY_SCALAR_TYPE) ? BY_SCALAR_TYPE[shape.type - 1] : UNTYPED) ?: OTHER;
}

bool is_narrow(Shape shape) { return format_of(shape) == E4M3 || format_of(shape) == E5M2; }
bool has_typed_buffer(void) { return has_typed; }

static Format as_scanned(Format format, Word size) {
  has_typed |= can_judge(format);
  return size > MAX_SCANNED_BYTES ? UNTYPED : is_integer(format) && !settings.fills ? OTHER : format;
}

/* Other kinds of memory may be unmapped, or moved to the host, while a scan that the program knows nothing of waits. */
static bool may_scan(const Allocation *buffer) {
  return buffer->kind == DEVICE || buffer->kind == TENSOR || buffer->kind == STREAM_ORDERED || buffer->kind == GRAPH;
}

Contents *contents_at(Word address) {
  Allocation *buffer = address >> 32 && !(address >> 57) ? tensor_holding(address) ?: allocation_at(address) : NULL;
  if (!buffer || !may_scan(buffer)) return NULL;
  if (buffer->contents || !(buffer->contents = calloc(1, sizeof *buffer->contents))) return buffer->contents;
  Contents *contents = buffer->contents;
  contents->references = 1, contents->context = buffer->context;
  contents->is_frameworks = buffer->is_frameworks || buffer->kind == TENSOR;
  contents->block =
      (Block){buffer->start, buffer->size, buffer->born, buffer->stream, buffer->stack, buffer->kind, buffer->shape};
  contents->format = as_scanned(format_of(buffer->shape), buffer->size), contents->unwritten.block = contents->block;
  contents->needs_look = !(settings.fills && buffer->is_guarded) && can_judge(contents->format);
  return contents;
}

/* With its pool on, another framework's allocation holds many arrays. */
static void learn_format(Word pointer, Format format) {
  Contents *contents = format && (settings.unpooled || !is_python()) ? contents_at(pointer) : NULL;
  if (!contents || contents->is_frameworks) return;
  format = as_scanned(format, contents->block.size);
  if (contents->format && contents->format != format) contents->format = OTHER;
  if (contents->format || pointer != contents->block.address) return;
  contents->format = format, contents->needs_look = can_judge(format);
}

void learn_noted_format(const char *arguments, uint16_t noted) {
  if (settings.scan_code) learn_format(word_at(arguments, noted % MAX_ARGUMENT_BYTES), noted / MAX_ARGUMENT_BYTES);
}

static bool needs_signature(const Described *described) {
  HOLD_LOCK;
  for (size_t n = 0; n < described->pointer_count; n++) {
    const Contents *contents = contents_at(word_at(described->arguments, described->pointers[n].at));
    if (contents && !contents->is_frameworks) return true;
  }
  return false;
}

void learn_from_signature(KernelName *name, const Described *described) {
  if (!name || !needs_signature(described)) return;
  if (!LOAD(name->formats))
    STORE(name->formats, ask_keeper(ABOUT_PARAMETERS, (Bytes){name->text, strlen(name->text)}) ?: "");
  HOLD_LOCK;
  for (size_t n = 0, known = strlen(name->formats); n < described->pointer_count; n++)
    if (described->pointers[n].number < known)
      learn_format(word_at(described->arguments, described->pointers[n].at),
                   name->formats[described->pointers[n].number] - '0');
}

static Word call_for(Blob stack, Word size) { return mix(mix(0, stack), size); }
void note_written_whole(const Contents *result) {
  map_set(&written_whole, call_for(result->block.born_stack, result->block.size), true);
}

/* A fill costs as much as a launch, and most are for the results of PyTorch's own operators. */
bool needs_fill(Word start) {
  HOLD_LOCK;
  const Allocation *buffer = allocation_at(start);
  bool is_needed = buffer && buffer->is_guarded && !map_get(&written_whole, call_for(buffer->stack, buffer->size));
  if (buffer && buffer->contents) buffer->contents->was_given = false; /* a graph's tensor may take another's place */
  return is_needed;
}

void note_filled(Word start, Word stream, bool is_captured) {
  if (!can_scan(current_context())) return;
  HOLD_LOCK;
  Contents *contents = contents_at(start);
  if (!contents) return;
  contents->filled_in = is_captured || !contents->is_frameworks ? 0 : stream;
  contents->needs_look = is_captured && can_judge(contents->format);
  if (is_captured || !can_judge(contents->format)) return;
  uint32_t count = contents->block.size / width_of(contents->format);
  contents->found[UNWRITTEN] = (Cell){.count = count, .first = start};
  contents->unwritten = (Source){.block = contents->block, .first = start, .count = count, .format = contents->format};
}

void forget_fills_in(Word stream) {
  HOLD_LOCK;
  size_t count;
  for (const Allocation *buffer = live_allocations(&count); settings.fills && count--; buffer++)
    if (buffer->contents && buffer->contents->filled_in == stream) buffer->contents->filled_in = 0;
}

void forget_contents(void) { map_clear(&written_whole, false); }
