/* Puts each buffer at one end of its own mapping (a slot), so that the GPU traps an access to the guard pages beyond.
 *
 * Mapping is slow, so slots are used again. A freed one goes at once to an allocation in the stream that had its last
 * use, as in any pool. Otherwise it waits until one wait for the GPU clears many.
 *
 * This file has its own lock. It is held while memory is mapped, which waits for no kernel, and never across a wait.
 */
#include "recorder.h"

#define ARENA (65536 * MIB)
#define FIRST_ARENA \
  0x200000000000ul /* far from all else, so that a replay can have the same addresses under any tool */
#define ALLOWANCE (960 * MIB)
#define BESIDE_GRAPHS (ALLOWANCE / 2) /* a program may capture graphs without end */
enum { QUARANTINED_SLOTS = 4096, READ_WRITE = 3 };
enum { SHARE_OF_FREE = 4, EXPORTS_FILES = 103, RDMA_WITH_MAPPINGS = 110 };

typedef enum { UNMAPPED, READY, WAITING, LIVE } State; /* UNMAPPED keeps only its addresses */

typedef struct {
  Word start, bytes, pointer, size, context, unmapped_at;
  Word queue, freed; /* the stream that had its last use, if one did, and the number of its free */
  Word next_free;    /* the place of the next slot in its free list */
  State state;
  Lifetime lifetime;
  int device;
  bool is_shared; /* another process may still have its memory, so that is not used again */
} Slot;

typedef struct {
  size_t mapped, in_live_slots, asked_for, peak, for_graphs, beside_graphs; /* bytes */
} Usage;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Slot *slots;
static size_t slot_count;
static Map live;       /* from a pointer to its slot's place, counted from 1 */
static Map free_lists; /* from a size and a device to a stack of the slots that aren't live */
static Usage usages[MAX_DEVICES];
static Word arena, arena_end, frees, unmaps, peers;

#define EACH_SLOT(slot) for (Slot *slot = slots; slot < slots + slot_count; slot++)

static void lock_guards(void) { pthread_mutex_lock(&mutex); }
static void unlock_guards(void) { pthread_mutex_unlock(&mutex); }

static Slot *slot_at(Word place) { return place ? &slots[place - 1] : NULL; }
static Word place_of(const Slot *slot) { return slot - slots + 1; }
static Word list_key(size_t bytes, int device) { return bytes + device; } /* sizes are whole pages */

#define EACH_FREE(slot, bytes, device) \
  for (Slot *slot = slot_at(map_get(&free_lists, list_key(bytes, device))); slot; slot = slot_at(slot->next_free))

static void add_to_free_list(Slot *slot) {
  slot->next_free = map_set(&free_lists, list_key(slot->bytes, slot->device), place_of(slot));
}

static void take_from_free_list(const Slot *slot) {
  Word key = list_key(slot->bytes, slot->device);
  Slot *previous = slot_at(map_get(&free_lists, key));
  while (previous && previous != slot && previous->next_free != place_of(slot)) previous = slot_at(previous->next_free);
  if (previous == slot) map_set(&free_lists, key, slot->next_free);
  else if (previous) previous->next_free = slot->next_free;
}

static Slot *mapped_slot(size_t bytes, int device, Word queue) {
  EACH_FREE (slot, bytes, device)
    if (slot->state == READY || (slot->state == WAITING && queue && slot->queue == queue)) return slot;
  return NULL;
}

static Status grant(Word start, size_t bytes, int device) {
  return DRIVER(cuMemSetAccess, start, bytes, &(Access){{ON_DEVICE, device}, READ_WRITE}, 1);
}

Status grant_access(Word start, size_t bytes, int device) {
  Status status = grant(start, bytes, device);
  for (int peer = 0; !status && peer < MAX_DEVICES; peer++)
    if (LOAD(peers) >> peer & 1 && peer != device) grant(start, bytes, peer);
  return status;
}

static bool supports(int attribute, int device) {
  int value = 0;
  return !DRIVER(cuDeviceGetAttribute, &value, attribute, device) && value;
}

bool exports_files(int device) { return supports(EXPORTS_FILES, device); }

static void unmap_slot(Slot *slot) {
  DRIVER(cuMemUnmap, slot->start, slot->bytes);
  usages[slot->device].mapped -= slot->bytes;
  slot->state = UNMAPPED, slot->unmapped_at = ++unmaps, slot->is_shared = false;
}

/* An offset that has wrapped in 32 bits goes back by up to 2^31 elements, which is less than its buffer's size. */
static size_t guard_before(size_t bytes) { return bytes >> 31 ? bytes : GUARD_BYTES; }

static Slot *add_slot(size_t bytes, int device) {
  size_t span = guard_before(bytes) + bytes;
  if (arena + span + GUARD_BYTES > arena_end) {
    size_t size = span + GUARD_BYTES > ARENA ? span + GUARD_BYTES : ARENA;
    Word start;
    if (DRIVER(cuMemAddressReserve, &start, size, 0, arena_end ?: FIRST_ARENA, 0)) return NULL;
    arena = start, arena_end = start + size;
  }
  Slot *more = realloc(slots, (slot_count + 1) * sizeof *slots);
  if (!more) return NULL;
  (slots = more)[slot_count] = (Slot){.start = arena + guard_before(bytes), .bytes = bytes, .device = device};
  arena += span;
  add_to_free_list(&slots[slot_count]);
  return &slots[slot_count++];
}

static Slot *unmapped_slot(size_t bytes, int device) {
  EACH_FREE (slot, bytes, device) {
    bool may_reuse = !settings.quarantine || !slot->unmapped_at || slot->unmapped_at + QUARANTINED_SLOTS <= unmaps;
    if (slot->state == UNMAPPED && may_reuse) return slot;
  }
  return add_slot(bytes, device);
}

static Slot *map_slot(size_t bytes, int device) {
  Slot *slot = unmapped_slot(bytes, device);
  MemoryProperties properties = {.type = PINNED,
                                 .handle_types = exports_files(device) ? FILE_DESCRIPTOR : 0,
                                 .location = {ON_DEVICE, device},
                                 .rdma_capable = supports(RDMA_WITH_MAPPINGS, device)};
  Word memory;
  if (!slot || DRIVER(cuMemCreate, &memory, bytes, &properties, 0)) return NULL;
  Status status = DRIVER(cuMemMap, slot->start, bytes, 0, memory, 0);
  DRIVER(cuMemRelease, memory); /* it lasts until it is unmapped */
  if (status) return NULL;
  usages[device].mapped += bytes;
  return grant_access(slot->start, bytes, device) ? (unmap_slot(slot), NULL) : slot;
}

static void release_waiting(Word context, Word last_free) {
  EACH_SLOT (slot) {
    if (slot->state != WAITING || slot->context != context || slot->freed > last_free) continue;
    if (settings.quarantine || slot->is_shared) unmap_slot(slot);
    else slot->state = READY;
  }
}

/* This lets go of the lock while it waits, so no pointer to a slot outlasts it. */
static bool clear_waiting(Word context) {
  Word last_free = frees;
  unlock_guards();
  bool has_finished = wait_for_gpu(context);
  lock_guards();
  if (has_finished) release_waiting(context, last_free);
  return has_finished;
}

static void trim(int device, size_t keep) {
  EACH_SLOT (slot)
    if (slot->state == READY && slot->device == device && usages[device].mapped > keep) unmap_slot(slot);
}

/* Returns how much may be mapped: a little over twice the program's own peak, but only part of the free memory. */
static size_t mapping_limit(const Usage *usage, size_t wanted) {
  size_t available = 0, total = 0;
  DRIVER(cuMemGetInfo_v2, &available, &total);
  size_t ours = usage->mapped + available, needed = usage->asked_for + wanted;
  size_t budget = 2 * (needed > usage->peak ? needed : usage->peak) + ALLOWANCE + usage->for_graphs;
  size_t affordable = ours < needed ? 0 : needed + (ours - needed) / SHARE_OF_FREE;
  return budget < affordable ? budget : affordable;
}

/* Memory that is kept for graphs never comes back, so it counts as overhead, and gets only a part of that allowance. */
static bool may_keep(const Usage *usage, size_t bytes, Lifetime lifetime) {
  size_t available = 0, total = 0;
  DRIVER(cuMemGetInfo_v2, &available, &total);
  if (lifetime == BESIDE_GRAPH && usage->beside_graphs + bytes > BESIDE_GRAPHS) return false;
  return usage->for_graphs + usage->beside_graphs + bytes <= available / (SHARE_OF_FREE + 1);
}

static Slot *take_slot(Request request, size_t bytes, int device) {
  Usage *usage = &usages[device];
  bool is_kept = request.lifetime >= FOR_GRAPH;
  if (is_kept && !may_keep(usage, bytes, request.lifetime)) return NULL;
  Slot *slot = mapped_slot(bytes, device, is_kept ? 0 : request.queue);
  if (slot || request.lifetime == FOR_GRAPH) return slot ? slot : map_slot(bytes, device);
  size_t limit = mapping_limit(usage, request.size);
  if (usage->mapped + bytes <= limit) return map_slot(bytes, device);
  if (usage->in_live_slots + bytes > limit) return NULL;
  bool has_cleared = clear_waiting(current_context());
  if ((slot = mapped_slot(bytes, device, 0))) return slot;
  trim(device, limit - bytes);
  return has_cleared || usage->mapped + bytes <= limit ? map_slot(bytes, device) : NULL;
}

static void count_slot(const Slot *slot, int sign) {
  Usage *usage = &usages[slot->device];
  usage->in_live_slots += sign * slot->bytes;
  if (slot->lifetime == FOR_GRAPH) usage->for_graphs += sign * slot->bytes;
  else usage->asked_for += sign * slot->size;
  if (slot->lifetime == BESIDE_GRAPH) usage->beside_graphs += sign * slot->bytes;
  if (usage->asked_for > usage->peak) usage->peak = usage->asked_for;
}

static bool is_left_unguarded(size_t size) {
  for (size_t n = 0; n < COUNT(settings.unguarded_sizes); n++)
    if (settings.unguarded_sizes[n] == size) return true;
  return false;
}

static void note_peak(size_t mapped) {
  HOLD_LOCK;
  Header *header = journal_header();
  if (header && mapped > header->guarded_peak) header->guarded_peak = mapped;
}

Word allocate_guarded(Request request) {
  int device;
  if (!settings.guard || !request.size || request.size >> 48 || is_left_unguarded(request.size)) return 0;
  if (DRIVER(cuCtxGetDevice, &device) || device >= MAX_DEVICES) return 0;
  size_t bytes = round_up(request.size, PAGE), aligned = round_up(request.size, request.alignment);
  int mode = relax_capture();
  lock_guards();
  Slot *slot = take_slot(request, bytes, device);
  Word pointer = !slot ? 0 : slot->start + (settings.guard == GUARD_AFTER ? bytes - aligned : 0);
  if (slot) {
    take_from_free_list(slot);
    slot->state = LIVE, slot->pointer = pointer, slot->size = request.size, slot->lifetime = request.lifetime;
    slot->context = current_context();
    count_slot(slot, 1), map_set(&live, pointer, place_of(slot));
    note_peak(usages[device].mapped);
  }
  unlock_guards();
  restore_capture(mode);
  return pointer;
}

static void free_slot(Slot *slot, Word queue) {
  map_set(&live, slot->pointer, 0);
  slot->state = WAITING, slot->freed = ++frees;
  slot->queue = settings.quarantine || slot->is_shared ? 0 : queue;
  add_to_free_list(slot), count_slot(slot, -1);
}

Status free_guarded(Word pointer, Word queue, bool waits) {
  lock_guards();
  Slot *slot = slot_at(map_get(&live, pointer));
  if (!slot) return unlock_guards(), INVALID_VALUE;
  free_slot(slot, queue);
  Word context = slot->context, last_free = frees;
  if (settings.quarantine && !waits) clear_waiting(context);
  unlock_guards();
  if (!waits || any_capture()) return SUCCESS;
  Status status = DRIVER_IN(context, cuCtxSynchronize); /* the wait that cudaFree makes, which a program may count on */
  lock_guards();
  if (!status) release_waiting(context, last_free);
  unlock_guards();
  return status;
}

/* startup/pool.py calls this too, for a program that empties PyTorch's cache. */
EXPORT bool cudafault_release_unused_memory(void) {
  int device;
  if (!settings.guard || DRIVER(cuCtxGetDevice, &device) || device >= MAX_DEVICES) return false;
  int mode = relax_capture();
  lock_guards();
  if (usages[device].mapped > usages[device].in_live_slots) clear_waiting(current_context()), trim(device, 0);
  unlock_guards();
  restore_capture(mode);
  return true;
}

/* A program that sizes itself by the free memory may have what the unused slots hold. */
ON_SUCCESS(on_get_free_memory) {
  int device;
  size_t *available = (size_t *)call->arguments[0];
  if (!settings.guard || !available || DRIVER(cuCtxGetDevice, &device) || device >= MAX_DEVICES) return;
  lock_guards();
  *available += usages[device].mapped - usages[device].in_live_slots;
  unlock_guards();
}

/* The next stream may get the handle of one that is destroyed, while that still has work. */
void forget_queue(Word queue) {
  lock_guards();
  EACH_SLOT (slot)
    if (slot->queue == queue) slot->queue = 0;
  unlock_guards();
}

void free_guarded_context(Word context) {
  lock_guards();
  EACH_SLOT (slot)
    if (slot->state == LIVE && slot->context == context && slot->lifetime != BEYOND_CONTEXT) free_slot(slot, 0);
  release_waiting(context, frees);
  unlock_guards();
}

void count_unguarded(void) {
  if (!settings.guard) return;
  HOLD_LOCK;
  if (journal_header()) journal_header()->unguarded++;
}

/* Peer access doesn't reach mapped memory, which is opened to each device by itself. */
static void grant_peer_access(int device) {
  if (!settings.guard || device >= MAX_DEVICES) return;
  lock_guards();
  STORE(peers, peers | 1ul << device);
  EACH_SLOT (slot)
    if (slot->state != UNMAPPED && slot->device != device) grant(slot->start, slot->bytes, device);
  unlock_guards();
  grant_access_to_opened(device);
}

ON_SUCCESS(on_enable_peer) {
  int device;
  if (!DRIVER(cuCtxGetDevice, &device)) grant_peer_access(device);
}

ON_SUCCESS(on_open_pool) {
  const Access *access = (const Access *)call->arguments[1];
  for (Word n = 0; n < call->arguments[2]; n++)
    if (access[n].flags && access[n].location.type == ON_DEVICE) grant_peer_access(access[n].location.id);
}

bool allow_export(Word pointer) {
  lock_guards();
  Slot *slot = slot_at(map_get(&live, pointer));
  bool allowed = slot && exports_files(slot->device);
  if (allowed) slot->is_shared = true;
  unlock_guards();
  return allowed;
}

void forget_guards(void) {
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  slot_count = arena = arena_end = peers = 0;
  memset(usages, 0, sizeof usages);
  memset(&live, 0, sizeof live), memset(&free_lists, 0, sizeof free_lists);
}
