// Makes a NaN, uses unwritten memory or races, in the way that its argument names. It always exits with 0.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

constexpr int N = 4096, ODD = 1234;

template <class T>
__global__ void divide(T *out, const T *a, const T *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] / b[i];  // divides
}

template <class T>
__global__ void multiply(T *out, const T *a, const T *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] * b[i];  // multiplies
}

__global__ void root(float *out, const float *a, const float *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = sqrtf(a[i] - b[i]);  // takes a root
}

__global__ void logarithm(float *out, const float *a, const float *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = logf(a[i] - b[i]);  // takes a logarithm
}

__global__ void overflow(float *out, const float *a, const float *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float dropped = b[0] * (a[0] / (b[i] - b[i]) * 0.f);
  float e = __expf(a[i]);           // overflows
  float sigmoid = e / (b[i] + e);  // divides infinities
  out[i] = i > N ? dropped : sigmoid;
}

__global__ void mark(float *out, const float *a, const float *b) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] > b[i] ? a[i] : NAN;
}

__global__ void copy_some(float *out, const float *a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  out[i] = a[i];
}

__global__ void tally(int *bins) {
  atomicAdd(&bins[threadIdx.x % 16], 1);  // counts
}

__global__ void shift(float *out, const float *a) {
  __shared__ float tile[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = a[i];                 // writes the tile
  out[i] = tile[(threadIdx.x + 64) % 256];  // reads the tile
}

__global__ void reverse(float *out, const float *a) {
  __shared__ float tile[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = a[i];
  __syncthreads();
  out[i] = tile[255 - threadIdx.x];
}

template <class T>
T *on_gpu(float usual, float odd) {
  std::vector<T> values(N, T(usual));
  values[ODD] = T(odd);
  T *buffer;
  cudaMalloc(&buffer, N * sizeof(T));
  cudaMemcpy(buffer, values.data(), N * sizeof(T), cudaMemcpyHostToDevice);
  return buffer;
}

template <class T>
void print_sum(const T *buffer, int count = N) {
  std::vector<T> values(count);
  cudaMemcpy(values.data(), buffer, count * sizeof(T), cudaMemcpyDeviceToHost);
  double sum = 0;
  for (T value : values) sum += (float)value;
  printf("sum %g\n", sum);
}

template <class T>
void apply(void (*kernel)(T *, const T *, const T *), float a, float b, bool is_shown = true) {
  T *made, *passed_on;
  cudaMalloc(&made, N * sizeof(T));
  cudaMalloc(&passed_on, N * sizeof(T));
  kernel<<<N / 256, 256>>>(made, on_gpu<T>(2, a), on_gpu<T>(1, b));
  multiply<<<N / 256, 256>>>(passed_on, made, on_gpu<T>(1, 1));
  print_sum(is_shown ? passed_on : on_gpu<T>(1, 1));
}

// The second capture's graph updates the first, as in an inference server.
void in_graph(float *out, float b) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replayed = nullptr;
  cudaGraphExecUpdateResultInfo info;
  float *first = on_gpu<float>(2, 0), *second = on_gpu<float>(1, b);
  cudaStreamCreate(&stream);
  for (int step = 0; step < (b ? 2 : 1); step++) {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    divide<<<N / 256, 256, 0, stream>>>(out, first, second);
    cudaStreamEndCapture(stream, &graph);
    if (step ? cudaGraphExecUpdate(replayed, graph, &info) : cudaGraphInstantiate(&replayed, graph)) exit(1);
    cudaGraphLaunch(replayed, stream);
  }
  print_sum(out);
}

int main(int, char **arguments) {
  std::string mode = arguments[1];
  float *part, *out;
  int *bins;
  cudaMalloc(&part, N * sizeof(float));
  cudaMalloc(&out, N * sizeof(float));
  cudaMalloc(&bins, 16 * sizeof(int));
  if (mode == "divide") apply<float>(divide, 0, 0);
  if (mode == "double") apply<double>(divide, 0, 0);
  if (mode == "half") apply<__half>(multiply, 0, INFINITY);
  if (mode == "bfloat") apply<__nv_bfloat16>(multiply, 0, INFINITY);
  if (mode == "root") apply(root, 1, 5);
  if (mode == "logarithm") apply(logarithm, 1, 5);
  if (mode == "overflow") apply(overflow, 100, 1);
  if (mode == "graph" || mode == "updated") in_graph(out, mode == "updated");
  if (mode == "dropped") apply<float>(divide, 0, 0, false);
  if (mode == "given") apply<float>(divide, NAN, 1);
  if (mode == "marked") apply(mark, 0, 1);
  if (mode == "unwritten" || mode == "copied") copy_some<<<N / 256, 256>>>(part, on_gpu<float>(1, 1), ODD);
  if (mode == "unwritten") multiply<<<N / 256, 256>>>(out, part, on_gpu<float>(1, 1)), print_sum(out);
  if (mode == "copied") print_sum(part);
  if (mode == "counted") tally<<<1, 256>>>(bins), print_sum(bins, 16);
  if (mode == "race") shift<<<N / 256, 256>>>(out, on_gpu<float>(1, 1)), print_sum(out, 0);
  if (mode == "barrier") reverse<<<N / 256, 256>>>(out, on_gpu<float>(1, 1)), print_sum(out);
}
