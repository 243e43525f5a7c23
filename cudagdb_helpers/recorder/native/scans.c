/* Decides what to scan: after a launch the buffers in its arguments, and at a copy the buffers at its ends. */
#include "lineage.h"

enum { MAX_PARTS = MAX_ARGUMENT_BYTES / sizeof(Word), SCANS_BETWEEN_READS = 16, MAX_CAPTURED = 1 << 18 };

typedef struct {
  Contents *contents;
  uint32_t place;
} Given;

static unsigned captured_scans; /* which are never freed */

static bool is_measured(const Part *part) { return can_judge(part->format) && !part->is_spared; }

/* Returns a scan of those buffers that are in the event's context. These three need the lock. */
static Scan *new_scan(const Event *event, Occasion occasion, const Given *given, size_t count) {
  Scan *scan = count ? malloc(sizeof *scan + count * sizeof(Part)) : NULL;
  bool is_captured = event->flags & CAPTURED;
  if (scan) *scan = (Scan){.event = *event, .occasion = occasion}, captured_scans += is_captured;
  for (size_t n = 0; scan && n < count; n++) {
    Contents *contents = given[n].contents;
    uint32_t watch = is_captured ? watch_for_free(contents->block.address, contents->block.size) : 0;
    Format format = contents->context != event->context ? OTHER : is_captured && !watch ? UNTYPED : contents->format;
    contents->references++, scan->expected += can_judge(format);
    scan->parts[scan->count++] = (Part){scan, contents, format, given[n].place, .watch = watch};
  }
  return scan;
}

static size_t find_given(const char *words, size_t size, Given *given) {
  size_t count = 0;
  for (size_t at = 0; at + sizeof(Word) <= size; at += sizeof(Word)) {
    Contents *contents = contents_at(word_at(words, at));
    size_t earlier = 0;
    while (contents && earlier < count && given[earlier].contents != contents) earlier++;
    if (contents && earlier == count) given[count++] = (Given){contents, at};
  }
  return count;
}

/* Returns a scan of those buffers whose contents are not known yet. */
static Scan *first_look(const Event *event, const Given *given, size_t count, Word *fill) {
  Given unknown[count + 1];
  size_t found = 0;
  for (const Given *each = given; each < given + count; each++) {
    Contents *contents = each->contents;
    if (contents->context != event->context) continue;
    if (contents->filled_in && contents->filled_in != event->stream) *fill = contents->filled_in;
    if (contents->needs_look) unknown[found++] = *each;
    contents->filled_in = 0, contents->needs_look = false;
  }
  return new_scan(event, LOOK, unknown, found);
}

/* Orders the scan, which is no longer the caller's afterwards. `only` limits it to a part of its one buffer. */
static bool order(Scan *scan, const Extent *only) {
  Event event = scan->event;
  Batch batch;
  unsigned queued = 0, left = scan->expected;
  if (!left) return LOCKED(scan->event.flags &= ~CAPTURED, conclude(scan)), false;
  for (Part *part = scan->parts; left; part++) {
    if (!is_measured(part) && !scan->is_token) continue;
    Extent extent = only ? *only : (Extent){.start = part->contents->block.address, .size = part->contents->block.size};
    if (scan->is_token) batch.extents[queued++] = (Extent){0, (Word)part, 0, FLOAT32, 0};
    else batch.extents[queued++] = (Extent){extent.start, (Word)part, extent.size, part->format, part->watch};
    if (--left && queued < BATCH) continue;
    if (!launch_scan(&event, &batch, queued)) return false;
    queued = 0;
  }
  return true;
}

/* Work on buffers of unknown types can pass a NaN on, so it has to be followed in its turn, by an empty scan. */
static void keep_in_turn(Scan *scan) {
  for (uint32_t n = 0; !scan->expected && has_typed_buffer() && n < scan->count; n++)
    scan->expected = scan->is_token = scan->parts[n].format == UNTYPED;
}

/* A program may take a graph apart after capturing it, and must not find our nodes there. PyTorch never does. */
static bool may_scan_at(const Event *event) {
  if (!can_scan(event->context)) return false;
  if (!(event->flags & CAPTURED)) return true;
  HOLD_LOCK;
  bool may_capture = captured_scans < MAX_CAPTURED && (follows_pytorch() || settings.scans_any_graph);
  if (may_capture && !follows_pytorch() && journal_header()) journal_header()->has_scanned_own_graph = true;
  return may_capture;
}

static bool is_given_unseen(const Described *described) {
  for (size_t n = 0; n < described->pointer_count; n++) {
    Word pointer = word_at(described->arguments, described->pointers[n].at);
    if (pointer && !contents_at(pointer) && allocation_at(pointer)) return true;
  }
  return false;
}

static bool names_any(const KernelName *name, const char *const *parts) {
  while (*parts && !strstr(name->text, *parts)) parts++;
  return *parts;
}

static Occasion occasion_of(KernelName *name) {
  static const char *const FILLERS[] = {"FillFunctor", "masked_fill", "index_fill", NULL};
  static const char *const OPERATORS[] = {"elementwise_kernel", "reduce_kernel", "layer_norm", "SoftMax", NULL};
  static const char *const PRODUCTS[] = {"nvjet_", "_xmma_", "N7cutlass7Kernel", "pytorch_flash", "fmha_cutlass", NULL};
  if (!name || name->occasion) return name ? name->occasion : AFTER_LAUNCH;
  if (strncmp(name->text, "_ZN2at", strlen("_ZN2at")))
    name->occasion = names_any(name, PRODUCTS) ? AFTER_OPERATOR : AFTER_LAUNCH;
  else if (strstr(name->text, "non_finite_check_and_unscale")) name->occasion = AFTER_SCALER;
  else
    name->occasion = names_any(name, FILLERS)     ? AFTER_FILLER
                     : names_any(name, OPERATORS) ? AFTER_OPERATOR
                                                  : AFTER_LAUNCH;
  return name->occasion;
}

/* Most of the time of the scans would go on inputs. An operator that has allocated its own result writes no other. */
static void spare_inputs(Scan *scan) {
  Part *end = scan->parts + scan->count;
  bool has_result = false, is_operator = scan->occasion == AFTER_OPERATOR && is_python();
  for (Part *part = scan->parts; is_operator && part < end; part++) {
    const Contents *contents = part->contents;
    part->is_result = !contents->was_given && contents->is_frameworks && can_judge(part->format) &&
                      python_frames_in(contents->block.born_stack) == python_frames_in(scan->event.stack);
    has_result |= part->is_result;
  }
  for (Part *part = scan->parts; part < end; part++) {
    part->is_spared = has_result && !part->is_result && can_judge(part->format);
    scan->expected -= part->is_spared, part->contents->was_given = true;
    if (part->is_result && !settings.fills) part->contents->needs_look = false;
  }
}

Scan *scan_before_launch(const Event *event, KernelName *name, const Described *described) {
  if (!may_scan_at(event)) return NULL;
  learn_from_signature(name, described);
  Given given[MAX_PARTS];
  Word fill = 0;
  lock();
  size_t count = find_given(described->arguments, event->launch.argument_bytes, given);
  Scan *after = new_scan(event, occasion_of(name), given, count);
  if (after) spare_inputs(after), keep_in_turn(after), after->has_unseen = is_given_unseen(described);
  Scan *look = first_look(event, given, count, &fill);
  unlock();
  if (fill) await_fill(fill, event);
  if (look) order(look, NULL);
  return after;
}

void scan_after_launch(Scan *scan, bool has_launched) {
  static unsigned scans;
  if (!settings.scan_code) return;
  lock();
  bool has_unknown = !scan || scan->has_unseen, is_known = !has_unknown && !scan->is_token && scan->expected;
  for (uint32_t n = 0; scan && n < scan->count; n++) has_unknown |= scan->parts[n].format == UNTYPED;
  if (scan && !has_launched) discard(scan), scan = NULL;
  uint32_t ticket =
      scan && scan->expected && !(scan->event.flags & CAPTURED) ? scan->ticket = expect_end(&scan->event) : 0;
  bool is_due = !(++scans % SCANS_BETWEEN_READS);
  unlock();
  bool is_ordered = scan && order(scan, NULL);
  if (is_due) read_scans();
  HOLD_LOCK;
  if (has_launched) count_scan(is_known ? is_ordered : !has_unknown);
  if (!is_ordered) note_end(ticket, false);
}

void note_inputs(const Event *event, const char *arguments) {
  Given given[MAX_PARTS];
  Role roles[MAX_ROLES];
  unsigned count = 0;
  if (!settings.scan_code) return;
  read_scans();
  HOLD_LOCK;
  size_t found = find_given(arguments, event->launch.argument_bytes, given);
  for (size_t n = 0; n < found; n++) count = add_odd_input(roles, count, given[n].contents, given[n].place);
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

/* A transfer starts with the addresses of its two ends. */
static size_t find_ends(const Event *event, Given ends[static 2]) {
  return find_given((const char *)&event->transfer, 2 * sizeof(Word), ends);
}

void scan_before_transfer(const Event *event) {
  const Transfer *what = &event->transfer;
  if (!what->size || !may_scan_at(event)) return;
  Given ends[2];
  Word fill = 0, size = (what->rows - 1) * what->pitch + what->size;
  lock();
  size_t count = find_ends(event, ends);
  bool may_go_to_host = event->kind == COPY && !is_on_gpu(what->to); /* a module's variable is in no allocation */
  bool goes_to_host = may_go_to_host && is_on_gpu(what->from);
  Scan *look = first_look(event, ends, count, &fill), *scan = new_scan(event, BEFORE_COPY, ends, goes_to_host * count);
  if (may_go_to_host && !(scan && scan->parts->format) && journal_header()) journal_header()->unscanned_copies++;
  Word room = scan ? ends->contents->block.address + ends->contents->block.size - what->from : 0;
  if (scan) keep_in_turn(scan);
  unlock();
  if (fill) await_fill(fill, event);
  if (look) order(look, NULL);
  if (scan) order(scan, &(Extent){.start = what->from, .size = size < room ? size : room});
}

void scan_after_transfer(const Event *event) {
  if (!may_scan_at(event)) return;
  Given ends[2];
  lock();
  const Contents *written = contents_at(event->transfer.to);
  bool is_cleared = written && !written->format && event->kind == MEMSET && !event->transfer.value; /* makes no NaN */
  size_t count = written && !is_cleared ? find_ends(event, ends) : 0;
  Contents *to = count ? ends[0].contents : NULL, *from = count == 2 ? ends[1].contents : NULL;
  if (from && !to->format && !to->is_frameworks && from->block.size == to->block.size) to->format = from->format;
  if (to) to->was_given = true;
  Scan *scan = new_scan(event, AFTER_COPY, ends, count);
  unlock();
  if (scan) order(scan, NULL);
  if (!(event->flags & IN_STREAM)) read_scans();
}
