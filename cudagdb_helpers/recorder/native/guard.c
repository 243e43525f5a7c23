/* Guarded memory: each buffer lies at one end of a mapping of its own, so the GPU traps an access that leaves it.
 *
 * Mapping is slow, so slots are used again. A freed one waits until one synchronisation clears many at once.
 * This file has a lock of its own, which is held across calls to the driver.
 */
#include "recorder.h"

#include <pthread.h>

#define ARENA (65536 * MIB)
#define ALLOWANCE (960 * MIB)
#define KEPT_FOR_GOOD (ALLOWANCE / 2) /* a program may capture graphs without end */
enum { ALIGNMENT = 16, QUARANTINED_SLOTS = 4096, MAX_DEVICES = 64, READ_WRITE = 3 };
enum { SHARE_OF_SPARE = 4, EXPORTS_FILES = 103, RDMA_WITH_MAPPINGS = 110 };

typedef enum { VACANT, READY, WAITING, LIVE } State; /* a vacant slot has addresses, but no memory */

typedef struct {
  Word start, bytes, pointer, size, context, vacated;
  Word below; /* the place of the next on its shelf */
  State state;
  Lifetime lifetime;
  int device;
  bool is_shared; /* another process may still have its memory, so that is not used again */
} Slot;

typedef struct {
  size_t mapped, in_live_slots, asked_for, peak, for_good; /* bytes */
} Usage;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Slot *slots;
static size_t slot_count;
static Map live;    /* from a pointer to its slot's place, counted from 1 */
static Map shelves; /* from a size and a device to a stack of the slots that aren't live */
static Usage usages[MAX_DEVICES];
static Word arena, arena_end, vacancies, peers;

#define EACH_SLOT(slot) for (Slot *slot = slots; slot < slots + slot_count; slot++)

void lock_guards(void) { pthread_mutex_lock(&mutex); }
void unlock_guards(void) { pthread_mutex_unlock(&mutex); }

static Slot *slot_at(Word place) { return place ? &slots[place - 1] : NULL; }
static Word place_of(const Slot *slot) { return slot - slots + 1; }
static Word shelf_of(size_t bytes, int device) { return bytes + device; } /* sizes are whole pages */

#define EACH_SHELVED(slot, bytes, device) \
  for (Slot *slot = slot_at(map_get(&shelves, shelf_of(bytes, device))); slot; slot = slot_at(slot->below))

static void shelve(Slot *slot) { slot->below = map_set(&shelves, shelf_of(slot->bytes, slot->device), place_of(slot)); }

static void unshelve(const Slot *slot) {
  Word shelf = shelf_of(slot->bytes, slot->device);
  Slot *above = slot_at(map_get(&shelves, shelf));
  while (above && above != slot && above->below != place_of(slot)) above = slot_at(above->below);
  if (above == slot) map_set(&shelves, shelf, slot->below);
  else if (above) above->below = slot->below;
}

static Slot *mapped_slot(size_t bytes, int device, bool lends) {
  EACH_SHELVED (slot, bytes, device)
    if (slot->state == READY || (lends && slot->state == WAITING && !slot->is_shared)) return slot;
  return NULL;
}

Status grant_access(Word start, size_t bytes, int device) {
  return DRIVER(cuMemSetAccess, start, bytes, &(Access){{ON_DEVICE, device}, READ_WRITE}, 1);
}

static Status grant(const Slot *slot, int device) { return grant_access(slot->start, slot->bytes, device); }

static bool supports(int attribute, int device) {
  int value = 0;
  return !DRIVER(cuDeviceGetAttribute, &value, attribute, device) && value;
}

static void vacate(Slot *slot) {
  DRIVER(cuMemUnmap, slot->start, slot->bytes);
  usages[slot->device].mapped -= slot->bytes;
  slot->state = VACANT, slot->vacated = ++vacancies, slot->is_shared = false;
}

static Slot *add_slot(size_t bytes, int device) {
  if (arena + bytes + 2 * GAP > arena_end) {
    size_t size = bytes + 2 * GAP > ARENA ? bytes + 2 * GAP : ARENA;
    Word start;
    if (DRIVER(cuMemAddressReserve, &start, size, 0, 0, 0)) return NULL;
    arena = start, arena_end = start + size;
  }
  Slot *more = realloc(slots, (slot_count + 1) * sizeof *slots);
  if (!more) return NULL;
  (slots = more)[slot_count] = (Slot){.start = arena + GAP, .bytes = bytes, .device = device};
  arena += GAP + bytes;
  shelve(&slots[slot_count]);
  return &slots[slot_count++];
}

static Slot *vacant_slot(size_t bytes, int device) {
  EACH_SHELVED (slot, bytes, device) {
    bool has_served = !settings.quarantine || !slot->vacated || slot->vacated + QUARANTINED_SLOTS <= vacancies;
    if (slot->state == VACANT && has_served) return slot;
  }
  return add_slot(bytes, device);
}

static Slot *map_slot(size_t bytes, int device) {
  Slot *slot = vacant_slot(bytes, device);
  MemoryKind kind = {.type = PINNED,
                     .handle_types = supports(EXPORTS_FILES, device) ? FILE_DESCRIPTOR : 0,
                     .location = {ON_DEVICE, device},
                     .rdma_capable = supports(RDMA_WITH_MAPPINGS, device)};
  Word memory;
  if (!slot || DRIVER(cuMemCreate, &memory, bytes, &kind, 0)) return NULL;
  Status status = DRIVER(cuMemMap, slot->start, bytes, 0, memory, 0);
  DRIVER(cuMemRelease, memory); /* it lasts until it is unmapped */
  if (status) return NULL;
  usages[device].mapped += bytes;
  if (grant(slot, device)) return vacate(slot), NULL;
  for (int peer = 0; peer < MAX_DEVICES; peer++)
    if (peers >> peer & 1 && peer != device) grant(slot, peer);
  return slot;
}

static void retire(Word context) {
  EACH_SLOT (slot) {
    if (slot->state != WAITING || slot->context != context) continue;
    if (settings.quarantine || slot->is_shared) vacate(slot);
    else slot->state = READY;
  }
}

static Status clear_waiting(void) {
  Word context = 0;
  if (any_capture() || DRIVER(cuCtxGetCurrent, &context)) return SUCCESS;
  Status status = DRIVER(cuCtxSynchronize);
  note_status(status);
  if (!status) retire(context), note_wait(context);
  return status;
}

static void trim(int device, size_t keep) {
  EACH_SLOT (slot)
    if (slot->state == READY && slot->device == device && usages[device].mapped > keep) vacate(slot);
}

/* What may be mapped: twice the program's own peak and a little, but only a part of what the GPU has to spare. */
static size_t mapping_limit(const Usage *usage, size_t wanted) {
  size_t budget = 2 * usage->peak + ALLOWANCE, available = 0, total = 0;
  DRIVER(cuMemGetInfo_v2, &available, &total);
  size_t ours = usage->mapped + available, needed = usage->asked_for + wanted;
  size_t affordable = ours < needed ? 0 : needed + (ours - needed) / SHARE_OF_SPARE;
  return budget < affordable ? budget : affordable;
}

/* Such a buffer comes on top of the graph's own memory, which the driver takes only at a replay. */
static bool may_keep(size_t bytes) {
  size_t available = 0, total = 0;
  DRIVER(cuMemGetInfo_v2, &available, &total);
  return bytes <= KEPT_FOR_GOOD && bytes <= available / (SHARE_OF_SPARE + 1);
}

/* A capture allows no waiting, and keeps all that a framework allocates, so that may go over the budget. */
static Slot *take_slot(size_t size, size_t bytes, int device, Lifetime lifetime) {
  Usage *usage = &usages[device];
  if (lifetime == FOR_GOOD && !may_keep(usage->for_good + bytes)) return NULL;
  Slot *slot = mapped_slot(bytes, device, may_lend());
  if (slot && slot->state == WAITING) note_loan();
  if (slot) return slot;
  size_t limit = mapping_limit(usage, size);
  if (usage->mapped + bytes <= limit || (any_capture() && lifetime == UNTIL_FREED)) return map_slot(bytes, device);
  if (any_capture() || usage->in_live_slots + bytes > limit || clear_waiting()) return NULL;
  if ((slot = mapped_slot(bytes, device, false))) return slot;
  trim(device, limit - bytes);
  return map_slot(bytes, device);
}

static bool is_spared(size_t size) {
  for (size_t n = 0; n < COUNT(settings.spared); n++)
    if (settings.spared[n] == size) return true;
  return false;
}

static void note_peak(size_t mapped) {
  lock();
  Header *header = journal_header();
  if (header && mapped > header->guarded_peak) header->guarded_peak = mapped;
  unlock();
}

Word allocate_guarded(size_t size, Lifetime lifetime) {
  int device;
  if (!settings.guard || !size || size >> 48 || is_spared(size)) return 0;
  if (DRIVER(cuCtxGetDevice, &device) || device >= MAX_DEVICES) return 0;
  size_t bytes = round_up(size, PAGE), aligned = round_up(size, ALIGNMENT);
  int mode = relax_capture();
  lock_guards();
  Usage *usage = &usages[device];
  size_t peak = usage->peak;
  if (usage->asked_for + size > peak) usage->peak = usage->asked_for + size;
  Slot *slot = take_slot(size, bytes, device, lifetime);
  Word pointer = !slot ? 0 : slot->start + (settings.guard == GUARD_AFTER ? bytes - aligned : 0);
  if (slot) {
    unshelve(slot);
    slot->state = LIVE, slot->pointer = pointer, slot->size = size, slot->lifetime = lifetime;
    DRIVER(cuCtxGetCurrent, &slot->context);
    usage->asked_for += size, usage->in_live_slots += bytes;
    if (lifetime == FOR_GOOD) usage->for_good += bytes;
    map_set(&live, pointer, place_of(slot));
    note_peak(usage->mapped);
  } else {
    usage->peak = peak;
  }
  unlock_guards();
  restore_capture(mode);
  return pointer;
}

static void give_up(Slot *slot) {
  map_set(&live, slot->pointer, 0);
  slot->state = WAITING;
  shelve(slot);
  usages[slot->device].asked_for -= slot->size, usages[slot->device].in_live_slots -= slot->bytes;
  if (slot->lifetime == FOR_GOOD) usages[slot->device].for_good -= slot->bytes;
}

/* cudaFree waits for the GPU, and a program may count on that. One that had a pool never could. */
Status free_guarded(Word pointer, bool in_stream) {
  bool waits = settings.quarantine || !(in_stream || (settings.unpooled && is_python()));
  lock_guards();
  Slot *slot = slot_at(map_get(&live, pointer));
  if (slot) give_up(slot);
  Status status = !slot ? INVALID_VALUE : waits ? clear_waiting() : SUCCESS;
  unlock_guards();
  return status;
}

bool release_spare_memory(void) {
  int device;
  if (!settings.guard || DRIVER(cuCtxGetDevice, &device) || device >= MAX_DEVICES) return false;
  lock_guards();
  clear_waiting(), trim(device, 0);
  unlock_guards();
  return true;
}

void free_guarded_context(Word context) {
  lock_guards();
  EACH_SLOT (slot)
    if (slot->state == LIVE && slot->context == context) give_up(slot);
  retire(context);
  unlock_guards();
}

void count_unguarded(void) {
  lock();
  if (settings.guard && journal_header()) journal_header()->unguarded++;
  unlock();
}

/* Peer access doesn't reach mapped memory, which is opened to each device by itself. */
void admit_peer(int device) {
  if (!settings.guard || device >= MAX_DEVICES) return;
  lock_guards();
  peers |= 1ul << device;
  EACH_SLOT (slot)
    if (slot->state != VACANT && slot->device != device) grant(slot, device);
  unlock_guards();
}

Status on_enable_peer(Call *call) {
  int device;
  Status status = forward(call);
  if (!status && !DRIVER(cuCtxGetDevice, &device)) admit_peer(device);
  return status;
}

bool allow_export(Word pointer) {
  stop_lending(); /* nothing orders another process after the slot's last user */
  lock_guards();
  Slot *slot = slot_at(map_get(&live, pointer));
  bool allowed = slot && supports(EXPORTS_FILES, slot->device);
  if (allowed) slot->is_shared = true;
  unlock_guards();
  return allowed;
}

void forget_guards(void) {
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  slots = NULL, slot_count = arena = arena_end = peers = 0;
  memset(usages, 0, sizeof usages);
  memset(&live, 0, sizeof live), memset(&shelves, 0, sizeof shelves);
}
