// Memory that doesn't come from cudaMalloc. The argument names a bug, which comes late, or is "correct".
#include <cassert>
#include <cstdio>
#include <string>

#define CHECK(call) assert((call) == cudaSuccess)

__global__ void pool_pairs(const float *in, float *out, int n_out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n_out) out[i] = fmaxf(in[2 * i], in[2 * i + 4]);
}

__global__ void total(const float *parts, float *sum, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(sum, parts[i]);
}

__global__ void tick(int *step) { ++*step; }

__global__ void spread(float *scratch, const int *step, int period) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  scratch[i + *step / period] = 1;
}

__global__ void row_below(const float *image, float *out, int stride, int rows) {
  int x = threadIdx.x, y = blockIdx.x;
  if (y < rows) out[y * 100 + x] = image[(y + 1) * stride + x];
}

__global__ void fetch(cudaTextureObject_t image, float *out) { *out = tex2D<float>(image, 99, 63); }

static cudaStream_t stream;

template <class T>
static T *zeroed(size_t count) {
  T *made;
  cudaMalloc(&made, count * sizeof(T)), cudaMemset(made, 0, count * sizeof(T));
  return made;
}

// The host runs ahead, so by the time of a fault the same addresses have other sizes.
static void changing_sizes(int bad_step) {
  for (int step = 0; step < 3000; step++) {
    int n = 4096 + 8 * (step % 5), n_out = n / 2 - 2 + (step == bad_step);
    float *in, *out;
    cudaMallocAsync(&in, n * 4, stream);
    cudaMallocAsync(&out, n_out * 4, stream);
    cudaMemsetAsync(in, 0, n * 4, stream);
    pool_pairs<<<(n_out + 127) / 128, 128, 0, stream>>>(in, out, n_out);
    cudaFreeAsync(in, stream), cudaFreeAsync(out, stream);
  }
}

static void early_free(int bad_step) {
  float *sum = zeroed<float>(1), *parts;
  for (int step = 0; step < 1500; step++) {
    cudaMallocAsync(&parts, 4000, stream);
    cudaMemsetAsync(parts, 0, 4000, stream);
    if (step == bad_step) cudaFreeAsync(parts, stream);
    total<<<4, 256, 0, stream>>>(parts, sum, 1000);
    if (step != bad_step) cudaFreeAsync(parts, stream);
  }
}

static cudaGraph_t capture(int *step, int period, float **result) {
  float *scratch;
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&scratch, 4096, stream));
  CHECK(cudaMallocAsync(result, 4, stream));
  cudaMemsetAsync(*result, 0, 4, stream);
  tick<<<1, 1, 0, stream>>>(step);
  spread<<<4, 256, 0, stream>>>(scratch, step, period);
  total<<<4, 256, 0, stream>>>(scratch, *result, 1024);
  CHECK(cudaFreeAsync(scratch, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

// One of its buffers outlives each replay, and is freed outside it.
static void in_graph(int period) {
  float *result, sum = 0;
  size_t nodes;
  cudaGraphExec_t runnable;
  cudaGraph_t graph = capture(zeroed<int>(1), period, &result);
  cudaGraphGetNodes(graph, nullptr, &nodes);
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  for (int replay = 0; replay < 1000; replay++) {
    cudaGraphLaunch(runnable, stream);
    if (replay == 999) cudaMemcpyAsync(&sum, result, 4, cudaMemcpyDeviceToHost, stream);
    cudaFreeAsync(result, stream);
  }
  if (!cudaStreamSynchronize(stream)) assert(nodes == 7 && sum == 1024);
}

// The graph is given a node that frees, and is asked for the addresses in its nodes.
static void edited_graph() {
  float *result, *freed;
  cudaGraphNode_t nodes[8];
  size_t count = 7, matches = 0;
  cudaGraph_t graph = capture(zeroed<int>(1), 2000, &result);
  CHECK(cudaGraphGetNodes(graph, nodes, &count));
  for (size_t n = 0; n < count; n++) {
    cudaGraphNodeType type;
    cudaMemAllocNodeParams made;
    CHECK(cudaGraphNodeGetType(nodes[n], &type));
    if (type == cudaGraphNodeTypeMemAlloc)
      matches += !cudaGraphMemAllocNodeGetParams(nodes[n], &made) && made.dptr == result;
  }
  CHECK(cudaGraphAddMemFreeNode(&nodes[7], graph, nodes, count, result));
  CHECK(cudaGraphMemFreeNodeGetParams(nodes[7], &freed));
  assert(matches == 1 && freed == result);
}

static float last_texel(float *image, size_t pitch, float *out) {
  cudaResourceDesc memory = {cudaResourceTypePitch2D};
  memory.res.pitch2D = {image, cudaCreateChannelDesc<float>(), 100, 64, pitch};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  float texel = 7;
  cudaMemcpy(image + 63 * pitch / 4 + 99, &texel, 4, cudaMemcpyHostToDevice);
  CHECK(cudaCreateTextureObject(&texture, &memory, &sampling, nullptr));
  fetch<<<1, 1>>>(texture, out);
  CHECK(cudaMemcpy(&texel, out, 4, cudaMemcpyDeviceToHost));
  return texel;
}

static void pitched(int bad_step) {
  float *image;
  size_t pitch;
  cudaMallocPitch(&image, &pitch, 400, 64), cudaMemset2D(image, pitch, 0, 400, 64);
  float *out = zeroed<float>(6400);
  assert(pitch == 512 && last_texel(image, pitch, out) == 7);
  for (int step = 0; step < 2000; step++) row_below<<<64, 100>>>(image, out, pitch / 4, 63 + (step == bad_step));
}

static void exported_pool() {
  cudaMemPoolProps kind = {
      cudaMemAllocationTypePinned, cudaMemHandleTypePosixFileDescriptor, {cudaMemLocationTypeDevice}};
  cudaMemPool_t pool;
  cudaMemPoolPtrExportData ticket;
  void *shared;
  int file;
  CHECK(cudaMemPoolCreate(&pool, &kind));
  CHECK(cudaMemPoolExportToShareableHandle(&file, pool, kind.handleTypes, 0));
  CHECK(cudaMallocFromPoolAsync(&shared, 4096, pool, stream));
  CHECK(cudaMemPoolExportPointer(&ticket, shared));
  CHECK(cudaFreeAsync(shared, stream));
}

int main(int, char **arguments) {
  std::string bug = arguments[1];
  cudaStreamCreate(&stream);
  if (bug == "changing_sizes") changing_sizes(2700);
  if (bug == "early_free") early_free(1200);
  if (bug == "in_graph") in_graph(900);
  if (bug == "pitched") pitched(1800);
  if (bug == "correct")
    changing_sizes(-1), early_free(-1), in_graph(2000), edited_graph(), pitched(-1), exported_pool();
  return cudaDeviceSynchronize() != cudaSuccess;
}
