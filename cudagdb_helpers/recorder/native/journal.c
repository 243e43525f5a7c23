/* Writes the journal. It is a shared mapping of a file, so it outlives any kind of death. */
#include "recorder.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { HEAP_AT = HEADER_BYTES, LIVE_AT = HEAP_AT + HEAP_BYTES, RING_AT = LIVE_AT + LIVE_SLOTS * sizeof(Event) };
enum { FILE_BYTES = RING_AT + RING_SLOTS * sizeof(Event), CHUNK = 256 << 10, INTERNED = 1 << 19 };
enum { POPULATE_FOR_WRITING = 23, CACHE_LINE = 64, PREFETCHED_BYTES = 4 * sizeof(Event) };
enum { SLOT_HEAD = offsetof(Event, thread), MORE_BYTES = sizeof(Event) - SLOT_HEAD };

static struct {
  char *file, path[PATH_MAX];
  bool stopped, on_disk[FILE_BYTES / CHUNK + 1];
  Blob *interned;
  uint32_t blobs;
  Word last_stream;
  int *free_slots, free_count;
} journal;

static bool stop(const char *why) {
  if (!settings.silent) complain("the recorder has stepped aside, because it can't write its journal", why);
  if (journal.file && journal.on_disk[0]) ((Header *)journal.file)->gaps |= DISK_FULL;
  journal.stopped = true;
  return false;
}

/* Writing to a hole of the file on a full disk would kill the program, so each chunk is claimed first. */
static bool claim(size_t at, size_t size) {
  for (size_t chunk = at / CHUNK; chunk <= (at + size - 1) / CHUNK; chunk++) {
    if (journal.on_disk[chunk]) continue;
    int file = open(journal.path, O_RDWR | O_CLOEXEC); /* not kept open: programs close what they don't know */
    size_t left = FILE_BYTES - chunk * CHUNK;
    int error = file < 0 ? errno : posix_fallocate(file, chunk * CHUNK, left < CHUNK ? left : CHUNK);
    if (file >= 0) close(file);
    if (error) return stop(strerror(error));
    madvise(journal.file + chunk * CHUNK, left < CHUNK ? left : CHUNK, POPULATE_FOR_WRITING); /* saves page faults */
    journal.on_disk[chunk] = true;
  }
  return true;
}

/* Even an empty file tells that a process went unrecorded, and making one takes no descriptor. The mapping holds the
   file's lock for as long as the process writes it. */
static bool map_file(void) {
  struct rlimit limit;
  mknod(journal.path, S_IFREG | 0600, 0);
  if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < FILE_BYTES) return stop("ulimit -f is too low");
  int file = open(journal.path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file >= 0) flock(file, LOCK_EX | LOCK_NB);
  bool sized = file >= 0 && !ftruncate(file, FILE_BYTES);
  void *mapped = sized ? mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  int error = errno;
  if (file >= 0) close(file);
  if (mapped == MAP_FAILED) return stop(strerror(error));
  journal.file = mapped;
  journal.interned = calloc(INTERNED, sizeof(Blob));
  journal.free_slots = calloc(LIVE_SLOTS, sizeof(int));
  return journal.interned && journal.free_slots ? claim(0, HEADER_BYTES) : stop(strerror(ENOMEM));
}

static void create(void) {
  char host[HOST_NAME_MAX + 1] = "";
  Word started = now();
  gethostname(host, HOST_NAME_MAX);
  snprintf(journal.path, PATH_MAX, "%s/%d-%lx.journal", settings.journal_folder, getpid(), started);
  if (!map_file()) return;
  Header *header = (Header *)journal.file;
  *header = (Header){.version = JOURNAL_VERSION, .pid = getpid(), .parent = getppid(), .started = started};
  header->next = 1, header->heap_used = 8;
  header->host = intern_text(host);
  describe_process(header);
  memcpy(header->magic, "CFJOURNL", sizeof header->magic);
}

Header *open_header(void) { return journal.stopped ? NULL : (Header *)journal.file; }

Header *journal_header(void) {
  if (!journal.file && !journal.stopped && settings.journal_folder) create();
  return open_header();
}

Word next_sequence(void) { return journal_header() ? journal_header()->next : 0; }

/* Computes Adler-32, which Python's zlib has. */
static uint32_t checksum(const void *data, size_t size) {
  Word low = 1, high = 0;
  for (const unsigned char *byte = data; size--;) high += low += *byte++;
  return high % 65521 << 16 | low % 65521;
}

/* Computes the same for one slot, in a form that the compiler turns into vector code. */
static uint32_t slot_checksum(const Event *event) {
  const unsigned char *bytes = (const unsigned char *)event;
  uint32_t low = 1, high = sizeof *event;
  for (uint32_t n = 0; n < sizeof *event; n++) low += bytes[n], high += (uint16_t)((sizeof *event - n) * bytes[n]);
  return high % 65521 << 16 | low;
}

Blob intern(const void *data, size_t size) {
  Header *header = journal_header();
  if (!header) return 0;
  char *heap = journal.file + HEAP_AT;
  uint32_t head[2] = {size, checksum(data, size)};
  size_t at = mix(size, head[1]) % INTERNED, room = sizeof head + (size + 7) / 8 * 8;
  for (Blob known; (known = journal.interned[at]); at = (at + 1) % INTERNED)
    if (!memcmp(heap + known, head, sizeof head) && !memcmp(heap + known + sizeof head, data, size)) return known;
  if (header->heap_used + room > HEAP_BYTES || journal.blobs > INTERNED * 3 / 4) return header->gaps |= HEAP_FULL, 0;
  Blob blob = header->heap_used;
  if (!claim(HEAP_AT + blob, room)) return 0;
  memcpy(heap + blob, head, sizeof head);
  memcpy(heap + blob + sizeof head, data, size);
  header->heap_used += room, journal.blobs++;
  return journal.interned[at] = blob;
}

Blob intern_text(const char *text) { return text && *text ? intern(text, strlen(text)) : 0; }

Blob python_frames_in(Blob stack) {
  return stack ? *(Blob *)(journal.file + HEAP_AT + stack + 2 * sizeof(uint32_t)) : 0;
}

/* The sequence number goes in last, so a slot is never seen half written. */
static bool put(size_t at, const Event *event) {
  if (!claim(at, sizeof *event)) return false;
  Event *slot = (Event *)(journal.file + at);
  STORE(slot->sequence, 0);
  memcpy(&slot->check, &event->check, sizeof *event - sizeof event->sequence);
  STORE(slot->sequence, event->sequence);
  return true;
}

static bool put_in_ring(Event *event, Word sequence) {
  event->sequence = sequence, event->check = 0;
  event->check = slot_checksum(event);
  return put(RING_AT + sequence % RING_SLOTS * sizeof *event, event);
}

/* cuBLAS clears buffers of its own in streams of its own, which is no reason to search a journal for races. */
static bool may_use_tensor(const Event *event) {
  const Allocation *cleared = event->kind == MEMSET ? allocation_at(event->transfer.to) : NULL;
  if (cleared && cleared->kind == DEVICE) return cleared->is_pools;
  return event->kind == LAUNCH || event->kind == COPY || event->kind == MEMSET;
}

void append(Event *event, const void *more, size_t size) {
  Header *header = journal_header();
  if (!header) return;
  if (may_use_tensor(event)) {
    header->has_several_streams |= journal.last_stream && journal.last_stream != event->stream;
    journal.last_stream = event->stream;
  }
  if (event->kind == WAIT_EVENT || event->kind == UNSEEN_ORDER) break_chain(event);
  Word sequence = header->next;
  bool written = put_in_ring(event, sequence++);
  for (size_t at = 0; written && at < size; at += MORE_BYTES) {
    Event rest = {.kind = MORE};
    memcpy((char *)&rest + SLOT_HEAD, (const char *)more + at, size - at < MORE_BYTES ? size - at : MORE_BYTES);
    written = put_in_ring(&rest, sequence++);
  }
  if (written) STORE(header->next, sequence);
  for (size_t at = 0; at < PREFETCHED_BYTES; at += CACHE_LINE) /* or the next event's unlock waits for memory */
    __builtin_prefetch(journal.file + RING_AT + (sequence * sizeof *event + at) % (RING_SLOTS * sizeof *event), 1);
}

int keep_live(const Event *event) {
  Header *header = journal_header();
  if (!header) return -1;
  if (!journal.free_count && header->live_used == LIVE_SLOTS) return header->gaps |= TOO_MANY_ALLOCATIONS, -1;
  int slot = journal.free_count ? journal.free_slots[--journal.free_count] : (int)header->live_used++;
  return put(LIVE_AT + slot * sizeof *event, event) ? slot : -1;
}

void flag_live(int slot, uint16_t flags) {
  if (slot < 0 || !journal_header()) return;
  Event event = ((Event *)(journal.file + LIVE_AT))[slot];
  event.flags |= flags, event.check = 0;
  event.check = slot_checksum(&event);
  put(LIVE_AT + slot * sizeof event, &event);
}

void drop_live(int slot) {
  if (slot < 0 || !journal_header()) return;
  STORE(((Event *)(journal.file + LIVE_AT))[slot].sequence, 0);
  journal.free_slots[journal.free_count++] = slot;
}

void forget_journal(void) {
  if (journal.file) munmap(journal.file, FILE_BYTES);
  free(journal.interned), free(journal.free_slots);
  memset(&journal, 0, sizeof journal);
}
