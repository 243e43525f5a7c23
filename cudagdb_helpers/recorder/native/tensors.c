/* Hooks PyTorch's caching allocator, to record the bounds of the tensors in its pool or to bypass that pool.
 *
 * The pool reports each block that it hands out or takes back to its profiler, through a function that can be
 * interposed. Those sizes are rounded up, so the size that was asked for is taken from the allocator's virtual
 * `allocate`. With pools off, that is also where unpooled.c serves a tensor first. The pool itself stays on, for
 * whatever needs it.
 */
#include "recorder.h"

#include <search.h>
#include <sys/mman.h>

#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
#define CURRENT_STREAM "_ZN3c104cuda20getCurrentCUDAStreamEa"
#define STREAM_HANDLE "_ZNK3c104cuda10CUDAStream6streamEv"
#define IS_SIMPLE "_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE"
enum { ALLOCATE_SLOT = 2, CUDA_DEVICE = 1 }; /* it follows the two destructors */

typedef void Deleter(void *);
typedef struct {
  void *data;
  Deleter *deleter;
  void *context;
  int8_t type, device;
} DataPointer;
typedef struct {
  Word words[2];
} Stream;
typedef DataPointer Allocate(void *allocator, size_t size);
typedef Deleter *GetDeleter(void *allocator);
typedef void Report(void *address, int64_t size, size_t allocated, size_t reserved, uint16_t device);

static struct {
  void *allocator;
  Allocate *allocate;
  GetDeleter *deleter; /* NULL unless tensors go around the pool */
  Stream (*current_stream)(int8_t device);
  Word (*handle_of)(const Stream *);
  int (*set_device)(int device);
} torch;
static __thread size_t asked_for;
static __thread Shape in_pool, outside_pool;
static __thread bool shows_pools_deleter, is_allocating;
static Map tensors;
static void *by_address; /* a search tree of the same, which is kept only for scans */

static void delete_tensor(void *data) {
  if (!free_unpooled((Word)data)) torch.deleter(torch.allocator)(data);
}

/* Libraries that allocate raw memory through `allocate` ask for its deleter separately. */
static Deleter *get_deleter(void *allocator) { return shows_pools_deleter ? torch.deleter(allocator) : delete_tensor; }

/* For startup/pool.py, through ctypes. */
EXPORT void cudafault_show_pools_deleter(bool shows) { shows_pools_deleter = shows; }

/* A new thread has no context, and compute-sanitizer would report the failing call as the program's. */
static bool is_current(int device) {
  int current;
  return current_context() && !DRIVER(cuCtxGetDevice, &current) && current == device;
}

/* An empty allocation names the device, and shows that a data pointer is laid out as we think. */
static DataPointer allocate_outside_pool(void *allocator, size_t size) {
  DataPointer pointer = torch.allocate(allocator, 0);
  if (pointer.data || pointer.context || pointer.deleter != torch.deleter(allocator)) return (DataPointer){0};
  if (!is_current(pointer.device) && (torch.set_device(pointer.device) || !is_current(pointer.device))) return pointer;
  Stream stream = torch.current_stream(pointer.device);
  pointer.data = pointer.context = (void *)allocate_unpooled(size, pointer.device, torch.handle_of(&stream));
  pointer.deleter = delete_tensor;
  return pointer;
}

static DataPointer allocate(void *allocator, size_t size) {
  Shape shape = outside_pool = take_shape();
  is_allocating = true;
  DataPointer pointer = size && LOAD(torch.deleter) ? allocate_outside_pool(allocator, size) : (DataPointer){0};
  outside_pool = (Shape){0}, is_allocating = false;
  if (pointer.data) return pointer;
  asked_for = size, in_pool = shape;
  pointer = LOAD(torch.allocate)(allocator, size);
  asked_for = 0;
  return pointer;
}

Shape shape_outside_pool(void) { return outside_pool; }
bool is_allocating_for_pytorch(void) { return is_allocating; }
bool follows_pytorch(void) { return LOAD(torch.allocator); }
bool is_pytorchs_allocator(Word allocator) { return allocator == (Word)LOAD(torch.allocator); }

void *symbol_in(const char *library, const char *name) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle ? real_dlsym(handle, name) : (dlerror(), NULL);
}

static bool make_writable(void **slot) {
  Word page = getpagesize();
  return !mprotect((void *)((Word)slot & -page), page, PROT_READ | PROT_WRITE);
}

/* Returns the slot of `raw_deleter`, or NULL. PyTorch's other allocators make an allocation for each tensor anyway. */
static void **prepare_pool_bypass(void **table) {
  const char *type = ((const char **)table[-1])[1];
  torch.current_stream = symbol_in("libc10_cuda.so", CURRENT_STREAM);
  torch.handle_of = symbol_in("libc10_cuda.so", STREAM_HANDLE);
  torch.set_device = symbol_in("libc10_cuda.so", "cudaSetDevice");
  if (!strstr(type, "NativeCachingAllocator") || !torch.current_stream || !torch.handle_of || !torch.set_device)
    return NULL;
  void **slot = table + ALLOCATE_SLOT + 1;
  if (*slot == symbol_in("libc10.so", IS_SIMPLE)) slot++; /* from PyTorch 2.3 */
  return make_writable(slot) ? slot : NULL;
}

EXPORT void cudafault_follow_pytorch(void) {
  static bool is_followed;
  void ****allocator = LOAD(is_followed) ? NULL : symbol_in("libc10_cuda.so", ALLOCATOR);
  if (!settings.journal_folder || !allocator || !*allocator) return;
  void **table = **allocator;
  if (__atomic_exchange_n(&is_followed, true, __ATOMIC_ACQ_REL) || !make_writable(table + ALLOCATE_SLOT)) return;
  STORE(torch.allocator, (void *)*allocator), torch.allocate = table[ALLOCATE_SLOT];
  void **deleter = settings.unpooled ? prepare_pool_bypass(table) : NULL;
  if (deleter) STORE(torch.deleter, (GetDeleter *)*deleter), STORE(*deleter, (void *)get_deleter);
  STORE(table[ALLOCATE_SLOT], (void *)allocate);
}

static int compare_places(const void *first, const void *second) {
  const Allocation *a = first, *b = second;
  return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

Allocation *tensor_holding(Word address) {
  Allocation **found =
      by_address ? tfind(&(Allocation){.start = address, .size = 1}, &by_address, compare_places) : NULL;
  return found ? *found : NULL;
}

static void note_tensor(Word address, int64_t size) {
  Event event = event_here(size > 0 ? ALLOCATE : FREE, 0);
  bool is_exact = size > 0 && asked_for && asked_for <= (size_t)size;
  Allocation *tensor = size > 0 ? malloc(sizeof *tensor) : NULL;
  lock();
  Allocation *freed = (Allocation *)map_set(&tensors, address, (Word)tensor), *segment = allocation_at(address);
  if (freed) record_free(&event, freed);
  if (freed && tensor_holding(address) == freed) tdelete(freed, &by_address, compare_places);
  if (tensor)
    *tensor = record_allocation(&event, address, is_exact ? asked_for : (size_t)size,
                                is_exact ? TENSOR : ROUNDED_TENSOR, is_exact ? in_pool : (Shape){0});
  if (tensor && settings.scan_code) tsearch(tensor, &by_address, compare_places);
  if (segment) segment->is_pools = true, segment->in_graph = false; /* the pool knows how long its graphs need it */
  unlock();
  free(freed);
  if (size > 0) asked_for = 0, count_unguarded();
}

Allocation *tensor_starting_at(Word address) { return (Allocation *)map_get(&tensors, address); }

EXPORT Report report_memory __asm__(REPORT);
void report_memory(void *address, int64_t size, size_t allocated, size_t reserved, uint16_t device) {
  static Report *real;
  if (!LOAD(real)) STORE(real, (Report *)symbol_in("libc10.so", REPORT)), cudafault_follow_pytorch();
  if (LOAD(real)) LOAD(real)(address, size, allocated, reserved, device);
  if ((device & 0xff) != CUDA_DEVICE || !size || !settings.journal_folder) return;
  note_tensor((Word)address, size);
  if (settings.unpooled) note_pool_usage(device >> 8, allocated, reserved);
}

void forget_tensors(void) { map_clear(&tensors, true), by_address = NULL; }
