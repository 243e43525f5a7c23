/* Decides what to scan: after a launch its arguments' buffers, and at a copy the buffers at its ends.
 *
 * A buffer is scanned only if its elements' type is known. That is PyTorch's type for its tensor, or else the type of a
 * parameter or a Python array that points to its start. One that is passed as two types is left alone from then on.
 */
#include "lineage.h"

enum { MAX_PARTS = MAX_ARGUMENT_BYTES / sizeof(Word) };

static Format format_of(Shape shape) {
  static const Format BY_SCALAR_TYPE[] = {[3] = INT32,   [4] = INT64,    [5] = FLOAT16,   [6] = FLOAT32,
                                          [7] = FLOAT64, [8] = FLOAT16,  [9] = FLOAT32,   [10] = FLOAT64,
                                          [23] = E5M2,   [24] = E4M3,    [15] = BFLOAT16};
  if (!shape.type) return UNTYPED;
  return (shape.type <= COUNT(BY_SCALAR_TYPE) ? BY_SCALAR_TYPE[shape.type - 1] : UNTYPED) ?: OTHER;
}

static Format as_scanned(Format format, Word size) {
  return size > MAX_SCANNED_BYTES ? UNTYPED : is_integer(format) && !settings.fills ? OTHER : format;
}

/* Other kinds of memory may be unmapped, or moved to the host, while a scan that the program knows nothing of waits. */
static bool may_scan(const Allocation *buffer) {
  return buffer->kind == DEVICE || buffer->kind == TENSOR || buffer->kind == STREAM_ORDERED || buffer->kind == GRAPH;
}

static Contents *contents_at(Word address) {
  Allocation *buffer = tensor_holding(address) ?: allocation_at(address);
  if (!buffer || !may_scan(buffer)) return NULL;
  if (buffer->contents || !(buffer->contents = calloc(1, sizeof *buffer->contents))) return buffer->contents;
  Contents *contents = buffer->contents;
  contents->references = 1, contents->context = buffer->context, contents->is_typed_by_framework = buffer->is_frameworks || buffer->kind == TENSOR;
  contents->block =
      (Block){buffer->start, buffer->size, buffer->born, buffer->stream, buffer->stack, buffer->kind, buffer->shape};
  contents->format = as_scanned(format_of(buffer->shape), buffer->size), contents->unwritten.block = contents->block;
  return contents;
}

/* With its pool on, a framework's allocation holds many arrays. */
static void learn_format(Word pointer, Format format) {
  Contents *contents = format && (settings.unpooled || !is_python()) ? contents_at(pointer) : NULL;
  if (!contents || contents->is_typed_by_framework) return;
  format = as_scanned(format, contents->block.size);
  if (contents->format && contents->format != format) contents->format = OTHER;
  if (contents->format || pointer != contents->block.address) return;
  contents->format = format, contents->needs_look = can_judge(format);
}

/* For startup/frames.py, through ctypes. */
EXPORT void cudafault_declare_format(Word pointer, Format format) {
  if (settings.scan_code && is_python()) LOCKED(learn_format(pointer, format));
}

static Scan *new_scan(const Event *event, Occasion occasion, size_t room) {
  Scan *scan = malloc(sizeof *scan + room * sizeof(Part));
  if (scan) *scan = (Scan){.event = *event, .occasion = occasion};
  return scan;
}

static void add_part(Scan *scan, Contents *contents, uint32_t place) {
  if (!contents || contents->context != scan->event.context) return;
  for (uint32_t n = 0; n < scan->count; n++)
    if (scan->parts[n].contents == contents) return;
  contents->references++, scan->expected += can_judge(contents->format);
  scan->parts[scan->count++] = (Part){.scan = scan, .contents = contents, .format = contents->format, .place = place};
}

/* Orders the scan, which is no longer the caller's afterwards. `only` limits it to a part of its one buffer. */
static bool order(Scan *scan, const Extent *only) {
  Event event = scan->event;
  Batch batch;
  unsigned queued = 0, left = scan->expected;
  if (!left) return LOCKED(scan->event.flags &= ~CAPTURED, conclude(scan)), false;
  for (Part *part = scan->parts; left; part++) {
    if (!can_judge(part->format) || part->is_spared) continue;
    Extent whole = {part->contents->block.address, 0, part->contents->block.size, 0}, extent = only ? *only : whole;
    batch.extents[queued++] = (Extent){extent.start, (Word)part, extent.size, part->format}, left--;
    if (queued < BATCH && left) continue;
    if (!launch_scan(&event, &batch, queued)) return false;
    queued = 0;
  }
  return true;
}

/* A program may take a graph apart after capturing it, and must not find our nodes there. PyTorch never does. */
static bool may_scan_at(const Event *event) {
  return can_scan(event->context) && !(event->flags & CAPTURED && settings.silent && !follows_pytorch());
}

/* Readies the buffers at these addresses for work that is about to be put into the event's stream. */
static void prepare(const Event *event, const char *words, size_t size) {
  Scan *look = NULL;
  Word fill = 0, pointer;
  lock();
  for (size_t at = 0; at + sizeof pointer <= size; at += sizeof pointer) {
    Contents *contents = contents_at((memcpy(&pointer, words + at, sizeof pointer), pointer));
    if (!contents || contents->context != event->context) continue;
    if (contents->filled_in && contents->filled_in != event->stream) fill = contents->filled_in;
    if (contents->needs_look && (look || (look = new_scan(event, LOOK, size / sizeof pointer)))) add_part(look, contents, at);
    contents->filled_in = 0, contents->needs_look = false;
  }
  unlock();
  if (fill) await_fill(fill, event);
  if (look) order(look, NULL);
}

static bool has_untyped(const Described *described) {
  Word pointer;
  HOLD_LOCK;
  for (size_t n = 0; n < described->pointer_count; n++) {
    const Contents *contents = contents_at((memcpy(&pointer, described->arguments + described->pointers[n].at, 8), pointer));
    if (contents && !contents->is_typed_by_framework) return true;
  }
  return false;
}

static void learn_from_signature(KernelName *name, const Described *described) {
  if (!name || !has_untyped(described)) return;
  if (!LOAD(name->formats))
    STORE(name->formats, ask_keeper(ABOUT_PARAMETERS, (Bytes){name->text, strlen(name->text)}) ?: "");
  is_python(); /* its first call takes a lock of the loader's */
  HOLD_LOCK;
  for (size_t n = 0, known = strlen(name->formats); n < described->pointer_count; n++) {
    Word pointer, number = described->pointers[n].number;
    memcpy(&pointer, described->arguments + described->pointers[n].at, sizeof pointer);
    if (number < known) learn_format(pointer, name->formats[number] - '0');
  }
}

void scan_before_launch(const Event *event, KernelName *name, const Described *described) {
  if (!may_scan_at(event)) return;
  learn_from_signature(name, described);
  prepare(event, described->arguments, event->launch.argument_bytes);
}

static bool names_any(const KernelName *name, const char *const *parts) {
  while (*parts && !strstr(name->text, *parts)) parts++;
  return *parts;
}

static Occasion occasion_of(const KernelName *name) {
  static const char *const FILLERS[] = {"FillFunctor", "masked_fill", "index_fill", NULL};
  static const char *const OPERATORS[] = {"elementwise_kernel", "reduce_kernel", "layer_norm", "SoftMax", NULL};
  static const char *const PRODUCTS[] = {"nvjet_", "_xmma_", "N7cutlass7Kernel", "pytorch_flash", "fmha_cutlass", NULL};
  if (strncmp(name->text, "_ZN2at", strlen("_ZN2at"))) return names_any(name, PRODUCTS) ? AFTER_OPERATOR : AFTER_LAUNCH;
  if (strstr(name->text, "non_finite_check_and_unscale")) return AFTER_SCALER;
  return names_any(name, FILLERS) ? AFTER_FILLER : names_any(name, OPERATORS) ? AFTER_OPERATOR : AFTER_LAUNCH;
}

/* Most of the time of the scans would go on inputs. An operator that is given a new tensor writes only new ones. */
static void spare_inputs(Scan *scan) {
  Part *end = scan->parts + scan->count;
  bool has_result = false;
  for (Part *part = scan->parts; part < end; part++) has_result |= can_judge(part->format) && !part->contents->was_given;
  for (Part *part = scan->parts; part < end; part++) {
    part->is_spared = scan->occasion == AFTER_OPERATOR && has_result && part->contents->was_given && can_judge(part->format);
    scan->expected -= part->is_spared, part->contents->was_given = true;
  }
}

void scan_after_launch(const Event *event, KernelName *name, const char *arguments) {
  if (!settings.scan_code) return;
  size_t size = event->launch.argument_bytes, count = 0;
  struct {
    Contents *contents;
    uint32_t place;
  } given[MAX_PARTS];
  bool is_possible = may_scan_at(event);
  lock();
  if (name && !name->occasion) name->occasion = occasion_of(name);
  for (Word at = 0, pointer; is_possible && at + sizeof pointer <= size; at += sizeof pointer)
    if ((given[count].contents = contents_at((memcpy(&pointer, arguments + at, sizeof pointer), pointer))))
      given[count++].place = at;
  Scan *scan = count ? new_scan(event, name ? name->occasion : AFTER_LAUNCH, count) : NULL;
  bool is_all_other = is_possible;
  for (size_t n = 0; scan && n < count; n++)
    add_part(scan, given[n].contents, given[n].place), is_all_other &= given[n].contents->format == OTHER;
  if (scan) spare_inputs(scan);
  uint32_t ticket = scan && scan->expected && !(event->flags & CAPTURED) ? scan->ticket = expect_end(event) : 0;
  unlock();
  bool is_ordered = scan && order(scan, NULL);
  HOLD_LOCK;
  count_scan(is_ordered || (is_all_other && count));
  if (!is_ordered) note_end(ticket, false);
}

void note_inputs(const Event *event, const char *arguments) {
  Role roles[MAX_ROLES];
  unsigned count = 0;
  read_scans();
  HOLD_LOCK;
  for (Word at = 0, pointer; settings.scan_code && at + sizeof pointer <= event->launch.argument_bytes; at += sizeof pointer) {
    const Contents *contents = contents_at((memcpy(&pointer, arguments + at, sizeof pointer), pointer));
    if (contents) count = add_odd_input(roles, count, contents, at);
  }
  if (count) add_sighting(ABOUT_TO_RUN, event, roles, count);
}

void count_scan(bool is_scanned) {
  Header *header = journal_header();
  if (header) header->scanned += is_scanned, header->unscanned += !is_scanned;
}

static bool is_on_gpu(Word address) {
  const Allocation *buffer = allocation_at(address);
  return buffer && buffer->kind != HOST;
}

void scan_before_transfer(const Event *event) {
  const Transfer *what = &event->transfer;
  if (!what->size || !may_scan_at(event)) return;
  prepare(event, (const char *)what, 2 * sizeof(Word));
  lock();
  bool goes_to_host = event->kind == COPY && is_on_gpu(what->from) && !is_on_gpu(what->to);
  Contents *source = goes_to_host ? contents_at(what->from) : NULL;
  if (goes_to_host && !(source && source->format) && journal_header()) journal_header()->unscanned_copies++;
  Scan *scan = source && can_judge(source->format) ? new_scan(event, BEFORE_COPY, 1) : NULL;
  if (scan) add_part(scan, source, 0);
  Word room = scan ? source->block.address + source->block.size - what->from : 0;
  Word size = (what->rows - 1) * what->pitch + what->size;
  if (scan && !scan->count) free(scan), scan = NULL;
  unlock();
  if (scan) order(scan, &(Extent){.start = what->from, .size = size < room ? size : room});
}

void scan_after_transfer(const Event *event) {
  if (!may_scan_at(event)) return;
  lock();
  Contents *to = contents_at(event->transfer.to), *from = to ? contents_at(event->transfer.from) : NULL;
  if (from && !to->format && from->format && from->block.size == to->block.size) to->format = from->format;
  Scan *scan = to ? new_scan(event, AFTER_COPY, 2) : NULL;
  if (scan) add_part(scan, to, 0), add_part(scan, from, 0), to->was_given = true;
  if (scan && from && from->context != event->context) /* it is known as its own GPU's last scan left it */
    from->references++, scan->parts[scan->count++] = (Part){.scan = scan, .contents = from, .format = OTHER};
  unlock();
  if (scan) order(scan, NULL);
}

void note_filled(Word start, Word stream, bool is_captured) {
  if (!can_scan(current_context())) return;
  HOLD_LOCK;
  Contents *contents = contents_at(start);
  if (!contents) return;
  contents->was_given = false;
  contents->filled_in = is_captured ? 0 : stream, contents->needs_look = is_captured && can_judge(contents->format);
  if (is_captured || !can_judge(contents->format)) return;
  contents->found[UNWRITTEN] = (Cell){.count = contents->block.size / width_of(contents->format), .first = start};
  contents->unwritten = (Source){.block = contents->block, .first = start, contents->found[UNWRITTEN].count, contents->format};
}

bool is_narrow(Shape shape) { return format_of(shape) == E4M3 || format_of(shape) == E5M2; }
