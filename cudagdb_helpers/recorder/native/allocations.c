/* Keeps the list of live allocations. */
#include "recorder.h"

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

Allocation *allocation_at(Word address) {
  size_t at = first_ending_after(address);
  return at < live_count && live[at].start <= address ? &live[at] : NULL;
}

Allocation allocation_of(Word address) {
  HOLD_LOCK;
  const Allocation *allocation = allocation_at(address);
  return allocation ? *allocation : (Allocation){0};
}

const Allocation *live_allocations(size_t *count) { return *count = live_count, live; }

Allocation record_allocation(Event *event, Word start, Word size, MemoryKind kind, Shape shape) {
  event->kind = ALLOCATE;
  event->block = (Block){.address = start, .size = size, .kind = kind, .shape = shape};
  append(event, NULL, 0);
  return (Allocation){start,        size, event->sequence,  event->stream, event->context,
                      event->stack, kind, keep_live(event), .shape = shape};
}

void record_free(Event *event, const Allocation *freed) {
  event->kind = FREE, event->flags |= freed->flags;
  event->block =
      (Block){freed->start, freed->size, freed->born, freed->stream, freed->stack, freed->kind, freed->shape};
  append(event, NULL, 0);
  event->flags &= ~freed->flags;
  drop_live(freed->slot), release_contents(freed->contents);
}

static void remove_at(size_t at, Event *event) {
  if (!(event->flags & CAPTURED)) note_freed(live[at].watch);
  record_free(event, &live[at]), drop_ipc_handle(live[at].start);
  memmove(live + at, live + at + 1, (--live_count - at) * sizeof *live);
}

static bool make_room(void) {
  if (live_count < live_room) return true;
  Allocation *larger = realloc(live, (2 * live_room + 256) * sizeof *live);
  if (larger) live = larger, live_room = 2 * live_room + 256;
  return larger;
}

static void add(Word start, Word size, MemoryKind kind, Word stream, bool is_guarded) {
  if (!size) return;
  Event event = event_here(ALLOCATE, stream), unseen = {.thread = event.thread, .time = event.time};
  bool in_graph = any_capture();
  HOLD_LOCK;
  size_t at = first_ending_after(start);
  /* What lay here is gone, though the thread that freed it may not have said so yet. */
  while (at < live_count && live[at].start < start + size) remove_at(at, &unseen);
  if (make_room()) {
    memmove(live + at + 1, live + at, (live_count++ - at) * sizeof *live);
    live[at] = record_allocation(&event, start, size, event.flags & CAPTURED ? GRAPH : kind, shape_outside_pool());
    live[at].in_graph = in_graph, live[at].is_guarded = is_guarded;
    live[at].is_frameworks = is_allocating_for_pytorch();
  }
}

void add_allocation(Word start, Word size, MemoryKind kind, Word stream) { add(start, size, kind, stream, false); }
void add_guarded(Word start, Word size, MemoryKind kind, Word stream) { add(start, size, kind, stream, true); }

/* The replayer maps whole pages, and then gives the true bounds of the buffers in them. */
EXPORT void cudafault_declare_buffer(Word start, Word size) { add_allocation(start, size, DEVICE, 0); }

/* Removes only what was allocated before the free began, since another thread may have the address by now. */
void remove_allocations(Word start, Word size, Word before, Event *event) {
  HOLD_LOCK;
  for (size_t at = first_ending_after(start); at < live_count && live[at].start < start + size;)
    if (live[at].start >= start && live[at].born < before) remove_at(at, event);
    else at++;
}

/* A pointer to a tensor's start concerns that tensor. Any other concerns the whole allocation. */
bool flag_buffer(Word address, EventFlag flag) {
  HOLD_LOCK;
  Allocation *tensor = flag == ADDRESS_SENT ? tensor_starting_at(address) : NULL;
  Allocation *buffer = tensor ? tensor : allocation_at(address);
  if (buffer && !(buffer->flags & flag)) buffer->flags |= flag, flag_live(buffer->slot, flag);
  return buffer;
}

/* Stream-ordered and mapped memory belong to no context, and outlive one. */
void free_context(Word context) {
  Event event = event_here(FREE, 0);
  HOLD_LOCK;
  for (size_t at = live_count; at--;) {
    MemoryKind kind = live[at].kind;
    if (live[at].context != context || kind == STREAM_ORDERED || kind == MAPPED) continue;
    forget_graph_buffer(live[at].start);
    remove_at(at, &event);
  }
}

void forget_allocations(void) { live_count = 0, forget_graph_memory(); }
