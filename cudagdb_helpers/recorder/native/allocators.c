/* Handles the calls that allocate and free memory. */
#include "recorder.h"

enum { TEXTURE_ALIGNMENT = 14, XLA_ALIGNMENT = 256 };

static Map mapped;       /* the handles of the physical memory that has been mapped */
static Map pool_devices; /* from a pool that the program made to its device, counted from 1, if its memory is plain */

/* XLA and TensorFlow check that their buffers are aligned to more than a load needs. */
bool is_from_xla(const Call *call) {
  Word base;
  const char *path = library_at((Word)call->caller, &base), *name = path ? strrchr(path, '/') : NULL;
  return name && (strstr(name, "xla") || strstr(name, "jax") || strstr(name, "tensorflow"));
}

/* XLA orders its streams through the host, which memcheck takes for a use after free. So there it gets plain memory. */
static bool needs_plain_memory(const Call *call) {
  return settings.sanitized && settings.unpooled && is_from_xla(call);
}

/* A program whose pool is off never asked for the wait that cudaFree makes. */
static Status free_guarded_buffer(Word pointer, const Event *event) {
  if (event->flags & CAPTURED) return SUCCESS;
  if (event->flags & IN_STREAM) return free_guarded(pointer, queue_of(event->context, event->stream), false);
  return free_guarded(pointer, 0, !(settings.unpooled && is_python()));
}

static Status free_and_record(Call *call, Word size, Event event) {
  Word pointer = call->arguments[0], before = LOCKED(next_sequence()) ?: ~0ul;
  if (graphs_own_for(pointer)) return free_in_graph(call, &event);
  Allocation allocation = allocation_of(pointer);
  bool is_ours = size == 1 && allocation.is_guarded && allocation.kind != IMPORTED;
  Status status = is_ours ? free_guarded_buffer(pointer, &event) : forward(call);
  if (!status && !(event.flags & CAPTURED)) remove_allocations(pointer, size, before, &event);
  return status;
}

static Status forward_making_room(Call *call) {
  Status status = forward(call);
  return status == OUT_OF_MEMORY && cudafault_release_unused_memory() ? forward(call) : status;
}

/* With its pool off, a framework allocates even during a capture, where the driver would refuse. */
static Status allocate_normally(Call *call) {
  bool stands_in_for_pool = settings.unpooled && any_capture();
  int mode = stands_in_for_pool ? relax_capture() : 0;
  Status status = forward_making_room(call);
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

static Request request_for(const Call *call, MemoryKind kind, Word stream) {
  Request request = {call->arguments[1], is_from_xla(call) ? XLA_ALIGNMENT : MINIMUM_ALIGNMENT, 0, UNTIL_FREED};
  if (kind == STREAM_ORDERED) request.queue = queue_of(current_context(), stream), request.lifetime = BEYOND_CONTEXT;
  else if (settings.unpooled && any_capture()) request.lifetime = FOR_GRAPH;
  return request;
}

static Status allocate(Call *call, MemoryKind kind, Word stream, bool may_guard) {
  Word *result = (Word *)call->arguments[0];
  Word guarded = result && may_guard ? allocate_guarded(request_for(call, kind, stream)) : 0, size = pad(call);
  if (!size) return forward(call);
  can_scan(current_context());
  if (guarded) add_guarded(*result = guarded, size, kind, stream);
  if (guarded && settings.fills && !is_from_xla(call)) fill_new(guarded, size, stream, (Shape){0});
  if (guarded) return SUCCESS;
  Status status = allocate_normally(call);
  if (!status) add_allocation(*result, size, kind, stream);
  if (!status && kind == DEVICE) keep_ipc_handle(*result);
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

Status on_allocate(Call *call) { return allocate(call, DEVICE, 0, settings.guard); }

static Status allocate_plainly(Word result, size_t size) {
  static void *function;
  return on_allocate(&(Call){{result, size}, .function = driver_function(&function, "cuMemAlloc_v2")});
}

Word allocate_alone(Request request) {
  Word start = allocate_guarded(request);
  if (start) add_guarded(start, request.size, DEVICE, 0);
  return settings.guard || !allocate_plainly((Word)&start, request.size) ? start : 0;
}

/* A tensor may be dropped by a thread that has no context. */
void free_alone(Word pointer, Word queue) {
  Allocation allocation = allocation_of(pointer);
  if (!allocation.start) return; /* this is a forked child, or the context has ended */
  Event event = event_here(FREE, 0);
  Status status = allocation.is_guarded ? free_guarded(pointer, queue, false)
                                        : DRIVER_IN(allocation.context, cuMemFree_v2, pointer);
  if (!status) remove_allocations(pointer, 1, allocation.born + 1, &event);
  note_status(status, "");
}

/* Returns the pitch that the driver would choose, or 0 for a request that is left to the driver. */
static size_t pitch_for(Word width, Word rows, unsigned element) {
  int device, unit = 0;
  bool is_sound = width && rows && !(width >> 31) && !(rows >> 31) && (element == 4 || element == 8 || element == 16);
  if (is_sound && !DRIVER(cuCtxGetDevice, &device)) DRIVER(cuDeviceGetAttribute, &unit, TEXTURE_ALIGNMENT, device);
  return unit ? round_up(width, unit) : 0;
}

/* With guard pages or padding this makes an ordinary allocation, since memcheck pads no pitched one. */
Status on_allocate_pitch(Call *call) {
  Word *a = call->arguments;
  bool wants_space = settings.guard || settings.padding || settings.sanitizer_padding;
  size_t pitch = wants_space && a[1] ? pitch_for(a[2], a[3], a[4]) : 0;
  if (pitch) return *(Word *)a[1] = pitch, allocate_plainly(a[0], pitch * a[3]);
  Status status = allocate_normally(call);
  if (!status) add_allocation(*(Word *)a[0], *(Word *)a[1] * a[3], DEVICE, 0), keep_ipc_handle(*(Word *)a[0]);
  return status;
}

static void add_unguarded(Word start, Word size, MemoryKind kind) {
  add_allocation(start, size, kind, 0), count_unguarded();
}

ON_SUCCESS(on_allocate_other) { add_unguarded(*(Word *)call->arguments[0], call->arguments[1], call->variant); }

ON_SUCCESS(on_create_pool) {
  const MemoryProperties *pool = (const MemoryProperties *)call->arguments[1]; /* a pool's properties start alike */
  bool is_plain = pool->type == PINNED && pool->location.type == ON_DEVICE && !pool->handle_types;
  LOCKED(map_set(&pool_devices, *(Word *)call->arguments[0], is_plain ? pool->location.id + 1 : 0));
}

static bool is_of_other_context(Word stream) {
  Word current, its;
  return !DRIVER(cuCtxGetCurrent, &current) && !DRIVER(cuStreamGetCtx, stream, &its) && its != current;
}

/* A guarded buffer can stand in only for plain memory of this device. Pool 0 is the device's current one. */
static bool is_plain_pool(Word pool, Word stream) {
  int device, mode = relax_capture();
  Word standard;
  bool is_known = !DRIVER(cuCtxGetDevice, &device) && !is_of_other_context(stream) &&
                  !DRIVER(cuDeviceGetDefaultMemPool, &standard, device) &&
                  (pool || !DRIVER(cuDeviceGetMemPool, &pool, device));
  restore_capture(mode);
  return LOCKED(is_known && (pool == standard || map_get(&pool_devices, pool) == device + 1ul));
}

Status on_allocate_async(Call *call) {
  Word stream = stream_of(call, call->arguments[call->variant]);
  bool may_guard = settings.guard && is_plain_pool(call->variant > 2 ? call->arguments[2] : 0, stream);
  if (stream_flags(stream) & CAPTURED) return allocate_in_graph(call, stream, may_guard);
  if (needs_plain_memory(call)) return allocate_plainly(call->arguments[0], call->arguments[1]);
  return allocate(call, STREAM_ORDERED, stream, may_guard);
}

ON_SUCCESS(on_register) { add_unguarded(call->arguments[0], call->arguments[1], HOST); }

/* Only memory that was created for export can be handed over. */
static Status create_exportable(Call call) {
  const MemoryProperties *given = (const MemoryProperties *)call.arguments[2];
  if (!settings.keeper_folder || !given || given->handle_types || given->location.type != ON_DEVICE)
    return INVALID_VALUE;
  MemoryProperties properties = *given;
  properties.handle_types = FILE_DESCRIPTOR, call.arguments[2] = (Word)&properties;
  return exports_files(given->location.id) ? forward(&call) : INVALID_VALUE;
}

Status on_create_memory(Call *call) {
  Status status = create_exportable(*call) ? forward_making_room(call) : SUCCESS;
  if (!status) LOCKED(map_set(&mapped, *(Word *)call->arguments[0], false));
  return status;
}

/* Memory that is mapped a second time holds what was written through its first address. */
ON_SUCCESS(on_map) {
  bool was_mapped = LOCKED(map_set(&mapped, call->arguments[3], true));
  if (was_mapped) note_gap(SHARED_MAPPINGS);
  add_unguarded(call->arguments[0], call->arguments[1], MAPPED);
}

/* The driver gives the same address for a handle that is already open, and counts the opens. */
ON_SUCCESS(on_import) {
  Word start;
  size_t size;
  if (DRIVER(cuMemGetAddressRange_v2, &start, &size, *(Word *)call->arguments[0])) return note_gap(UNLISTED_MEMORY);
  lock();
  Allocation *known = allocation_at(start);
  bool is_open = known && known->kind == IMPORTED && known->start == start && known->size == size;
  if (is_open) known->reopened++;
  unlock();
  if (!is_open) add_unguarded(start, size, IMPORTED);
}

/* A framework's pool would keep whatever a graph may use, so with the pool off that falls to the recorder. */
static bool kept_for_graph(Word address) {
  Allocation allocation = allocation_of(address);
  return allocation.start && allocation.kind == DEVICE && (allocation.in_graph || any_capture());
}

Status on_free(Call *call) {
  if (!call->arguments[0]) return forward(call);
  if (settings.unpooled && kept_for_graph(call->arguments[0])) return SUCCESS;
  return free_and_record(call, 1, event_here(FREE, 0));
}

Status on_free_async(Call *call) {
  if (allocation_of(call->arguments[0]).kind == DEVICE && needs_plain_memory(call))
    return free_alone(call->arguments[0], 0), SUCCESS;
  Event event = event_here(FREE, stream_of(call, call->arguments[1]));
  event.flags |= IN_STREAM;
  return free_and_record(call, 1, event);
}

Status on_unmap(Call *call) { return free_and_record(call, call->arguments[1], event_here(FREE, 0)); }
