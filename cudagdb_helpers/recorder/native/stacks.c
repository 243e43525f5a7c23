/* Stores the calling thread's stack in the journal, once for each different stack.
 *
 * Unwinding takes tens of microseconds, so a stack is unwound once. It is known again by finding each of its
 * return addresses in the same place.
 */
#include "recorder.h"

#include <link.h>
#include <unwind.h>

enum { MAX_FRAMES = 40, BUCKETS = 1 << 13, MAX_KNOWN = 1 << 14 };

typedef struct Known {
  struct Known *next;
  Word key;
  Blob stack;
  uint32_t count;
  uint32_t places[MAX_FRAMES]; /* of each return address, in words from `base` */
  Word returns[MAX_FRAMES];
} Known;

typedef struct {
  Known known;
  Word *base, *top;
  bool recognisable;
} Walk;

static Known *buckets[BUCKETS];
static unsigned known_count;
static __thread Word *stack_bottom, *stack_top;

typedef struct {
  Word address, base;
  const char *path;
} Search;

static int holds_address(struct dl_phdr_info *library, size_t size, void *data) {
  Search *search = data;
  (void)size;
  for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && search->address - library->dlpi_addr - part->p_vaddr < part->p_memsz)
      return search->base = library->dlpi_addr, search->path = library->dlpi_name, true;
  return false;
}

/* Returns the path of the library at an address: empty for the program itself, and NULL outside any library. */
const char *library_at(Word address, Word *base) {
  Search search = {.address = address};
  dl_iterate_phdr(holds_address, &search);
  return *base = search.base, search.path;
}

/* These read other functions' frames on purpose. */
#define PEEKS __attribute__((no_sanitize("address", "thread")))

PEEKS static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *data) {
  Walk *walk = data;
  Known *known = &walk->known;
  Word *place = (Word *)_Unwind_GetCFA(frame) - 1, address = _Unwind_GetIP(frame);
  if (!address || (walk->recognisable && place < walk->base)) return _URC_NO_REASON;
  walk->recognisable = walk->recognisable && place < walk->top && *place == address;
  known->places[known->count] = place - walk->base, known->returns[known->count] = address;
  return ++known->count == MAX_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

PEEKS static bool is_on_stack(const Known *known, const Word *base) {
  for (uint32_t n = 0; n < known->count; n++)
    if (base + known->places[n] >= stack_top || base[known->places[n]] != known->returns[n]) return false;
  return true;
}

static Blob intern_library(const char *path) {
  char whole[PATH_MAX];
  if (path && *path != '/') path = realpath(*path ? path : "/proc/self/exe", whole);
  return LOCKED(intern_text(path));
}

/* Stores the Python frames' blobs, then a library and an offset for each native frame but the recorder's own. */
static Blob intern_stack(const Known *known, Blob python, Backward backward) {
  uint32_t words[5 + 2 * MAX_FRAMES] = {python, FORWARD_CALL, backward.forward, BACKWARD_CALL, backward.backward};
  uint32_t count = backward.forward || backward.backward ? 5 : 1;
  Word ours, base;
  library_at((Word)intern_stack, &ours);
  for (uint32_t n = 0; n < known->count; n++) {
    const char *path = library_at(known->returns[n], &base);
    if (!path || base == ours) continue;
    words[count++] = intern_library(path);
    words[count++] = known->returns[n] - base;
  }
  return LOCKED(intern(words, count * sizeof *words));
}

static void remember(const Known *known) {
  Known *copy = malloc(sizeof *copy);
  if (!copy) return;
  HOLD_LOCK;
  if (known_count++ == MAX_KNOWN) forget_stacks();
  *copy = *known, copy->next = buckets[known->key % BUCKETS];
  buckets[known->key % BUCKETS] = copy;
}

static void find_stack_bounds(void) {
  pthread_attr_t attributes;
  void *bottom = NULL;
  size_t size = sizeof(Word);
  if (!pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
  }
  stack_bottom = bottom, stack_top = (Word *)((Word)bottom + size);
}

__attribute__((noinline)) Blob current_stack(void) {
  if (!stack_top) find_stack_bounds();
  Word *base = __builtin_frame_address(0);
  bool on_own_stack = stack_bottom <= base && base < stack_top; /* not a coroutine's */
  Blob python = python_stack();
  Backward backward = running_backward();
  Word key = mix(mix(mix(0, stack_top - base), python), libraries_closed());
  key = mix(mix(key, backward.forward), backward.backward);
  lock();
  Known *known = on_own_stack ? buckets[key % BUCKETS] : NULL;
  while (known && !(known->key == key && is_on_stack(known, base))) known = known->next;
  Blob stack = known ? known->stack : 0;
  unlock();
  if (known) return stack;
  Walk walk = {.known.key = key, .base = base, .top = stack_top, .recognisable = on_own_stack};
  _Unwind_Backtrace(visit, &walk);
  walk.known.stack = intern_stack(&walk.known, python, backward);
  if (walk.recognisable) remember(&walk.known);
  return walk.known.stack;
}

void forget_stacks(void) {
  for (size_t n = 0; known_count && n < BUCKETS; n++)
    for (Known *known; (known = buckets[n]); free(known)) buckets[n] = known->next;
  known_count = 0;
}
