/* A libcuda.so.1 for machines with no GPU. Device memory is host memory, and all work is done when it is called.
 *
 * A kernel does nothing, except that one whose name has `poke` in it takes (int *at, int value) and stores there, and
 * one with `crash` in it makes every later wait fail. One with `await` runs until one with `release` is launched.
 * One with `gather` takes (int *table, int *index) and faults if table[*index] can't be read. With `chase` in its name
 * too it finds `index` through one more pointer, with `bump` it adds to *index first, and with `offset` it adds the
 * module's variable to the index. One with `count` in its name adds 1 to that variable. Parameters are 8 bytes each, or
 * 4 for an `i` in a mangled name.
 *
 * With STAND_IN_SCANS set it loads the recorder's scan, for floats of 32 bits. A kernel with `divide` in its name takes
 * (float *to, float *a, float *b), and divides their first elements.
 */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../../cudagdb_helpers/recorder/native/scan.h"

#define IMPORTED_AT (1ul << 41)
typedef uint64_t Word;
typedef struct {
  char name[128];
  size_t count, sizes[16];
} Function;
typedef struct {
  Function *function;
  unsigned geometry[7];
  void **parameters, **extra;
  Word kernel, context;
  void *pointers[16];
  Word values[16];
  void *to, *from; /* with no function, it is a copy of one word */
  void *child;     /* or this graph, which does not run */
} Node;
typedef struct {
  Node *nodes[16];
  size_t count;
} Graph;

typedef struct {
  Word pid;
  void *start;
  Word size, unused[5];
} IpcHandle;

static __thread int device;
static int error, awaiting[2];
static Word capturing, chosen_pool, handles = 0x1000;
static Graph *captured;
Word context_waits; /* this and the next three are for a test to read */
Word stream_writes;
Word devices_with_access;
void *last_freed;
static void *newest; /* of the stream-ordered allocations. Its address is also the handle of its node in a graph */

static int new_handle(Word *handle) { return *handle = __atomic_add_fetch(&handles, 0x10, __ATOMIC_RELAXED), 0; }
static int waited(void) { return __atomic_load_n(&error, __ATOMIC_RELAXED); }

int cuInit(void) { return 0; }
int cuCtxGetCurrent(Word *context) { return *context = 0xc0 + device, 0; }
int cuCtxSetCurrent(Word context) { return device = context - 0xc0, 0; }
int cuCtxGetDevice(int *found) { return *found = device, 0; }
int cuCtxEnablePeerAccess(void) { return 0; }
int cuDevicePrimaryCtxRetain(Word *context, int number) { return *context = 0xc0 + number, 0; }
int cuDevicePrimaryCtxGetState(int number, int *flags, int *active) { return (void)number, *flags = 0, *active = 1, 0; }
int cuDevicePrimaryCtxReset_v2(void) { return 0; }
int cuDeviceGetUuid_v2(char *uuid, int number) { return memset(uuid, 'a' + number, 16), 0; }
int cuGetErrorName(int status, const char **name) {
  return *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL, 0;
}
int cuFuncSetAttribute(void) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }
int cuStreamCreate(Word *stream) { return new_handle(stream), *stream += device, 0; }
int cuStreamGetCtx(Word stream, Word *context) { return *context = 0xc0 + (stream > 2 ? stream & 1 : (Word)device), 0; }
int cuStreamSynchronize(void) { return waited(); }
int cuStreamWaitEvent(void) { return 0; }
int cuEventRecord(void) { return 0; }
int cuCtxRecordEvent(void) { return 0; }
int cuMemBatchDecompressAsync(void) { return 0; }
int cuLaunchHostFunc(void) { return 0; }
int cuStreamDestroy_v2(void) { return 0; }
int cuStreamWriteValue64_v2(Word stream, Word *at, Word value) { return (void)stream, *at = value, 0; }
int cuEventQuery(void) { return waited(); }

int cuCtxSynchronize(void) {
  __atomic_add_fetch(&context_waits, 1, __ATOMIC_RELAXED);
  while (__atomic_load_n(&awaiting[device], __ATOMIC_RELAXED)) usleep(1000);
  return waited();
}

int cuDeviceGetAttribute(int *value, int attribute) {
  int major = getenv("STAND_IN_MAJOR") ? atoi(getenv("STAND_IN_MAJOR")) : 9;
  return *value = attribute == 75 ? major : attribute == 14 ? 512 : attribute == 103, 0;
}

int cuStreamWriteValue32_v2(Word stream, uint32_t *at, uint32_t value) {
  if (!waited()) __atomic_store_n(at, value, __ATOMIC_RELAXED);
  return (void)stream, __atomic_add_fetch(&stream_writes, 1, __ATOMIC_RELAXED), 0;
}

/* Like the driver's, the pool hands out at once what was freed. */
static void *from_pool(size_t size) {
  void *spare = __atomic_exchange_n(&last_freed, NULL, __ATOMIC_RELAXED);
  return spare && malloc_usable_size(spare) >= size ? spare : calloc(1, size);
}

int cuMemAllocPitch_v2(void **pointer, size_t *pitch, size_t width, size_t rows) {
  return width && (*pointer = calloc(rows, *pitch = (width + 511) & -512)) ? 0 : 1;
}

int cuMemAlloc_v2(void **pointer, size_t size) { return (*pointer = calloc(1, size)) ? 0 : 2; }
int cuMemAllocAsync(void **pointer, size_t size) { return (*pointer = newest = from_pool(size)) ? 0 : 2; }
int cuMemAllocFromPoolAsync(void **pointer, size_t size) { return (*pointer = from_pool(size)) ? 0 : 2; }
int cuMemAllocManaged(void **pointer, size_t size) { return (*pointer = calloc(1, size)) ? 0 : 2; }
int cuMemHostAlloc(void **pointer, size_t size) { return (*pointer = calloc(1, size)) ? 0 : 2; }
int cuMemFree_v2(void *pointer) { return free(pointer), 0; }
int cuMemFreeAsync(void *pointer) { return last_freed = pointer, 0; }
int cuMemPoolCreate(Word *pool) { return new_handle(pool); }
int cuMemPoolSetAccess(void) { return 0; }
int cuDeviceGetDefaultMemPool(Word *pool, int number) { return *pool = 0xd0 + number, 0; }
int cuDeviceGetMemPool(Word *pool, int number) { return *pool = chosen_pool ? chosen_pool : 0xd0ul + number, 0; }
int cuDeviceSetMemPool(int number, Word pool) { return (void)number, chosen_pool = pool, 0; }
int cuMemHostRegister_v2(void) { return 0; }
int cuMemHostGetDevicePointer_v2(void **pointer, void *host) { return *pointer = host, 0; }

int cuIpcGetMemHandle(Word *handle, void *start) {
  return memset(handle, 0, 64), handle[0] = getpid(), handle[1] = (Word)start, handle[2] = malloc_usable_size(start),
                                waited();
}

/* A recorded process gets only an address. A keeper, which reads the memory, gets a copy. */
int cuIpcOpenMemHandle_v2(void **pointer, IpcHandle handle) {
  if (getenv("CUDAFAULT_JOURNALS")) return *pointer = (void *)IMPORTED_AT, 0;
  struct iovec to = { *pointer = malloc(handle.size), handle.size}, from = {handle.start, handle.size};
  return process_vm_readv(handle.pid, &to, 1, &from, 1, 0) < 0;
}

int cuIpcCloseMemHandle(Word pointer) { return getenv("CUDAFAULT_JOURNALS") && pointer != IMPORTED_AT; }
int cuMemGetAddressRange_v2(Word *start, size_t *size, Word at) { return *start = at & -(*size = 2 << 20), 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), waited(); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return waited() ?: !memcpy(to, from, size); }
int cuMemcpyDtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size) { return waited() ?: !memcpy(to, from, size); }
int cuMemcpyWithAttributesAsync(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyAsync(void) { return 1; } /* as for mapped memory of two devices with no peer access */
int cuMemcpy2DAsync_v2(void) { return 1; }
int cuMemsetD8_v2(void *to, int value, size_t size) { return memset(to, value, size), 0; }
int cuMemRelease(void) { return 0; }
int cuMemAddressFree(void) { return 0; }
int cuMemUnmap(void *start, size_t size) { return mprotect(start, size, PROT_NONE), 0; }

int cuMemcpyPeerAsync(void *to, Word its_context, void *from, Word context, size_t size) {
  return its_context == context || !memcpy(to, from, size);
}

/* It copies the first row. */
int cuMemcpy3DPeerAsync(const Word *copy) {
  return cuMemcpyPeerAsync((void *)copy[17], copy[19], (void *)copy[6], copy[8], copy[22]);
}

int cuMemSetAccess(void *start, size_t size, const int *access) {
  if (access) __atomic_or_fetch(&devices_with_access, 1 << access[1], __ATOMIC_RELAXED);
  return mprotect(start, size, PROT_READ | PROT_WRITE);
}

/* Memory gets a file only once it is shared. The handle of such memory is the descriptor, negated. */
static struct {
  char *start;
  size_t size;
} mappings[1 << 16];
static size_t mapping_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread long created, created_size, created_file;

int cuMemCreate(Word *memory, size_t size) {
  return new_handle(memory), created = *memory, created_size = size, created_file = 0;
}

int cuMemMap(void *start, size_t size, size_t offset, long memory) {
  pthread_mutex_lock(&mutex);
  mappings[mapping_count % (1 << 16)].start = start, mappings[mapping_count++ % (1 << 16)].size = size;
  pthread_mutex_unlock(&mutex);
  if (memory == created && created_file) memory = -created_file;
  if (memory < 0) return mmap(start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, -memory, offset) == MAP_FAILED;
  return mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED;
}

int cuMemRetainAllocationHandle(long *memory, char *address) {
  size_t n = mapping_count;
  while (n-- && (size_t)(address - mappings[n].start) >= mappings[n].size) continue;
  if (n > mapping_count) return 1;
  *memory = -memfd_create("shared", 0);
  if (write(-*memory, mappings[n].start, mappings[n].size) < 0) return 1;
  return cuMemMap(mappings[n].start, mappings[n].size, 0, *memory) ||
         cuMemSetAccess(mappings[n].start, mappings[n].size, NULL);
}

int cuMemExportToShareableHandle(int *file, long memory) {
  if (memory != created) return *file = -memory, 0;
  return ftruncate(*file = created_file = memfd_create("created", 0), created_size);
}

int cuMemImportFromShareableHandle(long *memory, long file) { return *memory = -dup(file), 0; }

int cuMemAddressReserve(Word *start, size_t size, size_t alignment, void *wanted) {
  void *found =
      mmap(wanted, size + (wanted ? 0 : 2 << 20), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return (void)alignment, *start = ((Word)found + (2 << 20) - 1) & -(2 << 20), found == MAP_FAILED;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
  const char *left = getenv("STAND_IN_FREE_MIB");
  return *total = 80ul << 30, *available = left ? strtoul(left, NULL, 10) << 20 : *total, 0;
}

int cuTensorMapEncodeTiled(char *map, int type, unsigned rank, Word base, Word *extents) {
  return memset(map, 0, 128), sprintf(map, "%d %u %lx %lu", type, rank, base, extents[rank - 1]), 0;
}

/* A module's handle is the image that the driver was given. */
int cuModuleLoadData(const void **module, const void *image) { return *module = image, 0; }

int cuModuleLoad(Word *module) { return getenv("STAND_IN_SCANS") ? new_handle(module) : 1; }

int cuMemsetD16Async(uint16_t *to, uint16_t value, size_t count) {
  if (!getenv("STAND_IN_SCANS")) return 1;
  while (count--) to[count] = value;
  return 0;
}

static void scan(const Batch *batch, unsigned count) {
  static uint32_t rows;
  for (const Extent *extent = batch->extents; count--; extent++) {
    Row row = {{{++rows}, {rows}, {rows}}, {rows, 0, extent->tag}};
    bool is_read = extent->format == FLOAT32 && !((Log *)batch->log)->is_freed[extent->watch];
    for (Word at = extent->start; is_read && at < extent->start + extent->size; at += 4) {
      uint32_t bits = *(uint32_t *)at, size = bits & 0x7fffffff;
      Cell *cell = &row.found[bits == FILL * 0x10001u ? UNWRITTEN : size > 0x7f800000 ? NOT_A_NUMBER : INFINITE];
      if (size >= 0x7f800000 && !cell->count++) cell->first = at;
    }
    ((Row *)batch->log)[(rows - 1) % LOG_ROWS] = row;
  }
}

/* Like the GPU's, its NaN keeps no bits of an operand. */
static void divide(float *to, float *a, float *b) { *to = *a / *b == *a / *b ? *a / *b : __builtin_nanf(""); }

static int variable[8192];

int cuModuleGetGlobal_v2(void **address, size_t *size) { return *address = variable, *size = sizeof variable, 0; }

int cuModuleGetFunction(Function **found, Word module, const char *name) {
  Function *function = *found = calloc(1, sizeof *function);
  const char *types = name;
  (void)module, snprintf(function->name, sizeof function->name, "%s", name);
  if (!strncmp(name, "_Z", 2)) types = name + 2 + strspn(name + 2, "0123456789") + atoi(name + 2);
  for (const char *type = types; types != name && *type; type += strspn(type, "PK") + 1)
    function->sizes[function->count++] = *type == 'i' || *type == 'f' ? 4 : 8;
  while (types == name && function->count < 3) function->sizes[function->count++] = 8;
  return 0;
}

int cuFuncGetParamInfo(Function *function, size_t index, size_t *offset, size_t *size) {
  if (index >= function->count) return 1;
  *offset = *size = 0;
  for (size_t n = 0; n <= index; n++) {
    *offset += *size, *size = function->sizes[n];
    *offset += -*offset % *size;
  }
  return 0;
}

static int peek(void *to, void *from, size_t size) {
  if (process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){from, size}, 1, 0) > 0) return 1;
  return __atomic_store_n(&error, 700, __ATOMIC_RELAXED), 0;
}

static void gather(const char *name, int *table, int *at) {
  int index;
  if (strstr(name, "chase") && !peek(&at, at, sizeof at)) return;
  if (strstr(name, "bump")) ++*at;
  if (peek(&index, at, sizeof index))
    peek(&index, table + index + (strstr(name, "offset") ? *variable : 0), sizeof index);
}

static void execute(Function *function, void **parameters) {
  if (waited() && !strstr(function->name, "release")) return;
  if (strstr(function->name, "count")) ++*variable;
  if (strstr(function->name, "gather")) gather(function->name, *(int **)parameters[0], *(int **)parameters[1]);
  if (strstr(function->name, "await")) __atomic_store_n(&awaiting[device], 1, __ATOMIC_RELAXED);
  for (int n = 0; n < 2 && strstr(function->name, "release"); n++) __atomic_store_n(&awaiting[n], 0, __ATOMIC_RELAXED);
  if (strstr(function->name, "divide"))
    divide(*(float **)parameters[0], *(float **)parameters[1], *(float **)parameters[2]);
  if (strstr(function->name, "poke")) **(int **)parameters[0] = *(int *)parameters[1];
  if (strstr(function->name, "crash"))
    __atomic_store_n(&error, strstr(function->name, "misaligned") ? 716 : 700, __ATOMIC_RELAXED);
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                   unsigned depth, unsigned shared, Word stream, void **parameters) {
  if (width > 1024) return 1;
  bool is_scan = !strcmp(function->name, "cudafault_scan");
  if (!stream || stream != capturing) return is_scan ? scan(parameters[0], y) : execute(function, parameters), 0;
  Node *node = captured->nodes[captured->count++] = calloc(1, sizeof *node);
  *node =
      (Node){.function = function, .geometry = {x, y, z, width, height, depth, shared}, .parameters = node->pointers};
  if (is_scan) return node->from = memcpy(malloc(sizeof(Batch)), parameters[0], sizeof(Batch)), 0;
  for (size_t n = 0; n < function->count; n++)
    node->pointers[n] = memcpy(&node->values[n], parameters[n], function->sizes[n]);
  return 0;
}

int cuLaunchKernelEx(const unsigned *config, Function *function, void **parameters, char **extra) {
  void *unpacked[16];
  for (size_t n = 0, offset, size; extra && !cuFuncGetParamInfo(function, n, &offset, &size); n++)
    (parameters = unpacked)[n] = extra[1] + offset;
  return cuLaunchKernel(function, config[0], 1, 1, config[3], 1, 1, 0, ((Word *)config)[4], parameters);
}

int cuGraphAddMemcpyNode(Node **node, Graph *graph, void *to, void *from) {
  *node = graph->nodes[graph->count++] = calloc(1, sizeof **node);
  return (*node)->to = to, (*node)->from = from, 0;
}

int cuGraphMemcpyNodeGetParams(Node *node, Word *copy) {
  memset(copy, 0, 200), copy[4] = 1, copy[5] = (Word)node->from;
  return copy[15] = 2, copy[17] = (Word)node->to, copy[22] = 8, copy[23] = copy[24] = 1, 0;
}

int cuGraphAddChildGraphNode(Node **node, Graph *graph, Graph *child) {
  return (*node = graph->nodes[graph->count++] = calloc(1, sizeof **node))->child = child, 0;
}

int cuGraphChildGraphNodeGetGraph(Node *node, Graph **child) { return *child = node->child, 0; }
int cuGraphExecMemcpyNodeSetParams(void) { return 0; }
int cuGraphExecChildGraphNodeSetParams(void) { return 0; }
int cuGraphExecNodeSetParams(void) { return 0; }
int cuGraphExecKernelNodeSetParams_v2(void) { return 0; }
int cuGraphNodeSetEnabled(void) { return 0; }
int cuGraphCreate(Graph **graph) { return *graph = calloc(1, sizeof **graph), 0; }
int cuStreamBeginCapture_v2(Word stream) { return capturing = stream, captured = calloc(1, sizeof *captured), 0; }
int cuStreamEndCapture(Word stream, Graph **graph) { return (void)stream, capturing = 0, *graph = captured, 0; }
int cuStreamIsCapturing(Word stream, int *state) { return *state = stream == capturing, 0; }
int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph) { return *executable = graph, 0; }
int cuGraphNodeGetType(Node *node, int *type) { return *type = node->child ? 4 : !node->function, 0; }
int cuGraphKernelNodeGetParams_v2(Node *node, void *to) {
  return memcpy(to, node, __builtin_offsetof(Node, pointers)), 0;
}

int cuStreamGetCaptureInfo_v2(Word stream, int *state, Word *id, Word *graph, Node ***last, size_t *count) {
  *last = captured->count ? &captured->nodes[captured->count - 1] : (Node **)&newest;
  return (void)stream, (void)id, (void)graph, *state = 1, *count = 1, 0;
}

int cuGraphMemAllocNodeGetParams(void *node, void **to) { return to[14] = node, 0; }
int cuGraphMemFreeNodeGetParams(void *node, void **to) { return *to = node, 0; }
int cuGraphAddMemFreeNode(void **node, Word graph, Word after, Word count, void *pointer) {
  return (void)graph, (void)after, (void)count, *node = pointer, pointer != newest;
}

int cuGraphAddNode_v2(void **node, Word graph, Word after, Word edges, Word count, void **parameters) {
  return (void)edges, cuGraphAddMemFreeNode(node, graph, after, count, parameters[2]);
}

int cuGraphGetNodes(Graph *graph, Node **nodes, size_t *count) {
  if (nodes) memcpy(nodes, graph->nodes, graph->count * sizeof *nodes);
  return *count = graph->count, 0;
}

int cuGraphLaunch(Graph *graph) {
  for (size_t n = 0; n < graph->count; n++)
    if (graph->nodes[n]->function && graph->nodes[n]->from) scan(graph->nodes[n]->from, graph->nodes[n]->geometry[1]);
    else if (graph->nodes[n]->function) execute(graph->nodes[n]->function, graph->nodes[n]->parameters);
  return 0;
}

/* As the static CUDA runtime finds every function. */
int cuGetProcAddress_v2(const char *name, void **found) {
  *found = !strcmp(name, "cuMemAlloc")  ? (void *)cuMemAlloc_v2
           : !strcmp(name, "cuMemFree") ? (void *)cuMemFree_v2
                                        : NULL;
  return 0;
}
