/* Memory that the driver hands out and takes back. */
#include "recorder.h"

enum { TEXTURE_ALIGNMENT = 14 };

static Allocation *live; /* by address */
static size_t live_count, live_room;

static size_t first_ending_after(Word address) {
  size_t low = 0, high = live_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (live[middle].start + live[middle].size <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

const Allocation *allocation_at(Word address) {
  size_t at = first_ending_after(address);
  return at < live_count && live[at].start <= address ? &live[at] : NULL;
}

Allocation allocation_of(Word address) {
  lock();
  const Allocation *found = allocation_at(address);
  Allocation copy = found ? *found : (Allocation){0};
  unlock();
  return copy;
}

const Allocation *live_allocations(size_t *count) { return *count = live_count, live; }

Allocation record_allocation(Event *event, Word start, Word size, Origin origin) {
  event->kind = ALLOCATE;
  event->block = (Block){.address = start, .size = size, .origin = origin};
  append(event, NULL, 0);
  return (Allocation){start,        size,   event->sequence,  event->stream, event->context,
                      event->stack, origin, keep_live(event), false,         false};
}

void record_free(Event *event, const Allocation *gone) {
  event->kind = FREE;
  event->block = (Block){gone->start, gone->size, gone->born, gone->stream, gone->stack, gone->origin};
  append(event, NULL, 0);
  drop_live(gone->slot);
}

static void remove_at(size_t at, Event *event) {
  record_free(event, &live[at]);
  memmove(live + at, live + at + 1, (--live_count - at) * sizeof *live);
}

static bool make_room(void) {
  if (live_count < live_room) return true;
  Allocation *larger = realloc(live, (2 * live_room + 256) * sizeof *live);
  if (larger) live = larger, live_room = 2 * live_room + 256;
  return larger;
}

static void add(Word start, Word size, Origin origin, Word stream, bool is_guarded) {
  if (!size) return;
  Event event = event_here(ALLOCATE, stream), unseen = {.thread = event.thread, .time = event.time};
  bool in_graph = any_capture();
  lock();
  size_t at = first_ending_after(start);
  /* What lay here is gone, though the thread that freed it may not have said so yet. */
  while (at < live_count && live[at].start < start + size) remove_at(at, &unseen);
  if (make_room()) {
    memmove(live + at + 1, live + at, (live_count++ - at) * sizeof *live);
    live[at] = record_allocation(&event, start, size, event.flags & CAPTURED ? GRAPH : origin);
    live[at].in_graph = in_graph, live[at].is_guarded = is_guarded;
  }
  unlock();
}

void add_allocation(Word start, Word size, Origin origin, Word stream) { add(start, size, origin, stream, false); }
void add_guarded(Word start, Word size, Origin origin, Word stream) { add(start, size, origin, stream, true); }

/* Only what was born before the call: by now another thread may have been given the same address. */
static void remove_range(Word start, Word size, Word before, Event *event) {
  lock();
  for (size_t at = first_ending_after(start); at < live_count && live[at].start < start + size;)
    if (live[at].start >= start && live[at].born < before) remove_at(at, event);
    else at++;
  unlock();
}

static Status freeing(Call *call, Word size, Event event) {
  Word pointer = call->arguments[0];
  if (graphs_own_for(pointer)) return free_in_graph(call, &event);
  lock();
  Word before = journal_header() ? journal_header()->next : ~0ul;
  unlock();
  Allocation found = allocation_of(pointer);
  bool is_ours = size == 1 && found.is_guarded && found.origin != IMPORTED;
  Status status = !is_ours                 ? forward(call)
                  : event.flags & CAPTURED ? SUCCESS
                                           : free_guarded(pointer, event.flags & IN_STREAM);
  if (!status && !(event.flags & CAPTURED)) remove_range(pointer, size, before, &event);
  return status;
}

/* With its pool off, a framework allocates even during a capture, where the driver would refuse. */
static Status allocate_normally(Call *call) {
  bool stands_in_for_pool = settings.unpooled && any_capture();
  int mode = stands_in_for_pool ? relax_capture() : 0;
  Status status = forward(call);
  if (status == OUT_OF_MEMORY && release_spare_memory()) status = forward(call);
  if (stands_in_for_pool) restore_capture(mode);
  if (!status) count_unguarded();
  return status;
}

/* Adds the padding to the call's size, and returns the size as it was asked for. */
static size_t pad(Call *call) {
  size_t size = call->arguments[1];
  if (size && size + settings.padding > size) call->arguments[1] += settings.padding;
  return size;
}

static Status allocate(Call *call, Origin origin, Word stream, bool may_guard) {
  Word *result = (Word *)call->arguments[0], size = pad(call);
  if (!size) return forward(call);
  Word guarded = result && may_guard ? allocate_guarded(size, UNTIL_FREED) : 0;
  if (guarded) *result = guarded;
  Status status = guarded ? SUCCESS : allocate_normally(call);
  if (!status) add(*result, size, origin, stream, guarded);
  return status;
}

static Status allocate_in_graph(Call *call, Word stream, bool may_guard) {
  Word *result = (Word *)call->arguments[0], size = pad(call);
  Status status = forward(call);
  if (status || !size) return status;
  add_allocation(*result, size, GRAPH, stream);
  Word guarded = may_guard ? guard_in_graph(*result, size, stream) : 0;
  if (guarded) *result = guarded;
  else count_unguarded();
  return SUCCESS;
}

Status on_allocate(Call *call) { return allocate(call, DEVICE, 0, true); }

/* 0 for a request that is left to the driver. */
static size_t pitch_for(Word width, Word rows, unsigned element) {
  int device, unit = 0;
  bool is_sound = width && rows && !(width >> 31) && !(rows >> 31) && (element == 4 || element == 8 || element == 16);
  if (is_sound && !DRIVER(cuCtxGetDevice, &device)) DRIVER(cuDeviceGetAttribute, &unit, TEXTURE_ALIGNMENT, device);
  return unit ? round_up(width, unit) : 0;
}

/* Where gaps are wanted it is made as an ordinary allocation, since memcheck pads no pitched one. */
Status on_allocate_pitch(Call *call) {
  static void *function;
  Word *a = call->arguments;
  bool wants_gaps = settings.guard || settings.padding || settings.sanitizer_padding;
  size_t pitch = wants_gaps && a[1] ? pitch_for(a[2], a[3], a[4]) : 0;
  if (pitch) {
    *(Word *)a[1] = pitch;
    return on_allocate(&(Call){{a[0], pitch * a[3]}, .function = driver_function(&function, "cuMemAlloc_v2")});
  }
  Status status = allocate_normally(call);
  if (!status) add_allocation(*(Word *)a[0], *(Word *)a[1] * a[3], DEVICE, 0);
  return status;
}

Status on_allocate_other(Call *call) {
  Status status = forward(call);
  if (!status) add_allocation(*(Word *)call->arguments[0], call->arguments[1], call->variant, 0);
  if (!status && call->variant == MANAGED) count_unguarded();
  return status;
}

Status on_allocate_async(Call *call) {
  Word stream = stream_of(call, call->arguments[call->variant]);
  bool may_guard = settings.guard && is_plain_pool(call->variant > 2 ? call->arguments[2] : 0, stream);
  if (stream_flags(stream) & CAPTURED) return allocate_in_graph(call, stream, may_guard);
  return allocate(call, STREAM_ORDERED, stream, may_guard);
}

Status on_adopt(Call *call) {
  Status status = forward(call);
  if (!status) add_allocation(call->arguments[0], call->arguments[1], call->variant, 0);
  return status;
}

Status on_import(Call *call) {
  Word start;
  size_t size;
  Status status = forward(call);
  if (!status && !DRIVER(cuMemGetAddressRange_v2, &start, &size, *(Word *)call->arguments[0]))
    add_allocation(start, size, IMPORTED, 0);
  return status;
}

/* A framework's pool would keep whatever a graph may use, so with the pool off that falls to the recorder. */
static bool kept_for_graph(Word address) {
  Allocation allocation = allocation_of(address);
  return allocation.start && allocation.origin == DEVICE && (allocation.in_graph || any_capture());
}

Status on_free(Call *call) {
  if (!call->arguments[0]) return forward(call);
  if (settings.unpooled && kept_for_graph(call->arguments[0])) return SUCCESS;
  return freeing(call, 1, event_here(FREE, 0));
}

Status on_free_async(Call *call) {
  Event event = event_here(FREE, stream_of(call, call->arguments[1]));
  event.flags |= IN_STREAM;
  return freeing(call, 1, event);
}

Status on_unmap(Call *call) { return freeing(call, call->arguments[1], event_here(FREE, 0)); }

/* Stream-ordered and mapped memory belong to no context, and outlive one. */
void free_context(Word context) {
  Event event = event_here(FREE, 0);
  lock();
  for (size_t at = live_count; at--;) {
    Origin origin = live[at].origin;
    if (live[at].context != context || origin == STREAM_ORDERED || origin == MAPPED) continue;
    forget_graph_buffer(live[at].start);
    remove_at(at, &event);
  }
  unlock();
}

void forget_allocations(void) { live_count = 0, forget_graph_memory(); }
