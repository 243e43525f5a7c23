/* Declares the part of the CUDA driver's interface that the recorder calls, so that it needs no CUDA headers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef int Status;
typedef uint64_t Word; /* a handle, a device address, or any argument of a hooked call */

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
enum { PINNED = 1, ON_DEVICE = 1 }; /* a type of memory, and one of location */
enum { FILE_DESCRIPTOR = 1 };       /* a kind of handle to share memory by */
enum { KERNEL_NODE, COPY_NODE, MEMSET_NODE, CHILD_NODE = 4, EMPTY_NODE };
enum { ALLOCATION_NODE = 10, FREE_NODE, WORDS_NODE, CONDITIONAL_NODE };

/* A launch's attributes. */
enum { COOPERATIVE = 2, CLUSTER_SIZE = 4, CLUSTER_POLICY, MAY_START_EARLY, PROGRAMMATIC_EVENT, PRIORITY };
enum { SYNC_DOMAIN = 10, PREFERRED_CLUSTER_SIZE, COMPLETION_EVENT, SHARED_CARVEOUT = 14 };

typedef struct {
  unsigned grid[3], block[3], shared;
} Geometry;

typedef struct {
  int id, unused, value[16];
} LaunchAttribute;

typedef struct {
  Geometry geometry;
  Word stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

/* One end of a copy in three dimensions. Only a copy between peers has the context. */
typedef struct {
  Word x, y, z, level;
  unsigned type;
  Word host, device, array, context, pitch, height;
} Side3D;

typedef struct {
  Side3D from, to;
  Word width, height, depth;
} Copy3D;

typedef struct {
  Word to, pitch;
  unsigned value, element;
  Word width, height;
} MemsetNode;

typedef struct {
  Word function;
  Geometry geometry;
  void **parameters, **extra;
  Word kernel, context;
} KernelNode;

typedef struct {
  char pool[88];
  Word access, access_count, size, address;
} AllocationNode;

typedef struct {
  int type, reserved[3];
  Word freed, rest[29]; /* as a node that frees has them */
} AnyNode;

typedef struct {
  int type, id;
} Location;

typedef struct {
  int type, handle_types;
  Location location;
  void *windows;
  unsigned char compression, rdma_capable, rest[6];
} MemoryProperties;

typedef struct {
  Location location;
  int flags;
} Access;

typedef Status cuCtxGetCurrent_t(Word *context);
typedef Status cuCtxGetDevice_t(int *device);
typedef Status cuCtxSetCurrent_t(Word context);
typedef Status cuCtxSynchronize_t(void);
typedef Status cuDeviceGetAttribute_t(int *value, int attribute, int device);
typedef Status cuDeviceGetCount_t(int *count);
typedef Status cuDeviceGetDefaultMemPool_t(Word *pool, int device);
typedef Status cuDeviceGetMemPool_t(Word *pool, int device);
typedef Status cuDeviceGetUuid_v2_t(char uuid[16], int device);
typedef Status cuDevicePrimaryCtxGetState_t(int device, unsigned *flags, int *active);
typedef Status cuDevicePrimaryCtxRelease_v2_t(int device);
typedef Status cuDevicePrimaryCtxRetain_t(Word *context, int device);
typedef Status cuEventCreate_t(Word *event, unsigned flags);
typedef Status cuEventDestroy_v2_t(Word event);
typedef Status cuEventRecord_t(Word event, Word stream);
typedef Status cuFuncGetAttribute_t(int *value, int attribute, Word function);
typedef Status cuFuncGetModule_t(Word *module, Word function);
typedef Status cuFuncGetName_t(const char **name, Word function);
typedef Status cuFuncGetParamInfo_t(Word function, size_t index, size_t *offset, size_t *size);
typedef Status cuGraphChildGraphNodeGetGraph_t(Word node, Word *graph);
typedef Status cuGraphGetNodes_t(Word graph, Word *nodes, size_t *count);
typedef Status cuGraphKernelNodeGetAttribute_t(Word node, int id, int value[16]);
typedef Status cuGraphKernelNodeGetParams_v2_t(Word node, KernelNode *kernel);
typedef Status cuGraphMemAllocNodeGetParams_t(Word node, AllocationNode *allocation);
typedef Status cuGraphMemcpyNodeGetParams_t(Word node, Copy3D *copy);
typedef Status cuGraphMemsetNodeGetParams_t(Word node, MemsetNode *memset);
typedef Status cuGraphNodeGetType_t(Word node, int *type);
typedef Status cuIpcGetMemHandle_t(void *handle, Word start);
typedef Status cuKernelGetAttribute_t(int *value, int attribute, Word kernel, int device);
typedef Status cuKernelGetLibrary_t(Word *library, Word kernel);
typedef Status cuKernelGetName_t(const char **name, Word kernel);
typedef Status cuKernelGetParamInfo_t(Word kernel, size_t index, size_t *offset, size_t *size);
typedef Status cuLaunchKernel_t(Word function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                                unsigned block_z, unsigned shared, Word stream, void **parameters, void **extra);
typedef Status cuLibraryGetGlobal_t(Word *address, size_t *size, Word library, const char *name);
typedef Status cuLinkAddData_v2_t(Word linker, int kind, const void *data, size_t size, const char *name,
                                  unsigned option_count, int *options, void **values);
typedef Status cuLinkComplete_t(Word linker, const char **cubin, size_t *size);
typedef Status cuLinkCreate_v2_t(unsigned option_count, int *options, void **values, Word *linker);
typedef Status cuLinkDestroy_t(Word linker);
typedef Status cuMemAddressFree_t(Word start, size_t size);
typedef Status cuMemAddressReserve_t(Word *start, size_t size, size_t alignment, Word wanted, Word flags);
typedef Status cuMemAlloc_v2_t(Word *start, size_t size);
typedef Status cuMemCreate_t(Word *memory, size_t size, const MemoryProperties *kind, Word flags);
typedef Status cuMemExportToShareableHandle_t(void *handle, Word memory, int type, Word flags);
typedef Status cuMemFree_v2_t(Word start);
typedef Status cuMemGetInfo_v2_t(size_t *available, size_t *total);
typedef Status cuMemImportFromShareableHandle_t(Word *memory, Word handle, int type);
typedef Status cuMemMap_t(Word start, size_t size, size_t offset, Word memory, Word flags);
typedef Status cuMemRelease_t(Word memory);
typedef Status cuMemRetainAllocationHandle_t(Word *memory, Word address);
typedef Status cuMemSetAccess_t(Word start, size_t size, const Access *access, size_t count);
typedef Status cuMemUnmap_t(Word start, size_t size);
typedef Status cuMemcpy3DPeerAsync_t(const Copy3D *copy, Word stream);
typedef Status cuMemcpyPeerAsync_t(Word to, Word its_context, Word from, Word context, size_t size, Word stream);
typedef Status cuMemcpyDtoH_v2_t(void *to, Word from, size_t size);
typedef Status cuMemcpyDtoHAsync_v2_t(void *to, Word from, size_t size, Word stream);
typedef Status cuMemcpyHtoDAsync_v2_t(Word to, const void *from, size_t size, Word stream);
typedef Status cuMemGetAddressRange_v2_t(Word *start, size_t *size, Word address);
typedef Status cuMemHostGetDevicePointer_v2_t(Word *address, void *host, unsigned flags);
typedef Status cuMemHostRegister_v2_t(void *host, size_t size, unsigned flags);
typedef Status cuMemsetD16Async_t(Word start, unsigned short value, size_t count, Word stream);
typedef Status cuModuleGetFunction_t(Word *function, Word module, const char *name);
typedef Status cuModuleLoad_t(Word *module, const char *path);
typedef Status cuStreamCreate_t(Word *stream, unsigned flags);
typedef Status cuStreamWaitEvent_t(Word stream, Word event, unsigned flags);
typedef Status cuModuleGetGlobal_v2_t(Word *address, size_t *size, Word module, const char *name);
typedef Status cuStreamGetCaptureInfo_v2_t(Word stream, int *state, Word *id, Word *graph, const Word **last,
                                           size_t *count);
typedef Status cuStreamGetCtx_t(Word stream, Word *context);
typedef Status cuStreamIsCapturing_t(Word stream, int *state);
typedef Status cuStreamSynchronize_t(Word stream);
typedef Status cuStreamWriteValue32_v2_t(Word stream, Word address, uint32_t value, unsigned flags);
typedef Status cuThreadExchangeStreamCaptureMode_t(int *mode);

/* Returns the driver's own function of this name, or NULL if the program has not loaded the driver, or it has none. */
void *driver_function(void **cache, const char *name);

#define DRIVER(name, ...)                                 \
  ({                                                      \
    static void *cache;                                   \
    name##_t *function_ = driver_function(&cache, #name); \
    function_ ? function_(__VA_ARGS__) : NOT_FOUND;       \
  })
