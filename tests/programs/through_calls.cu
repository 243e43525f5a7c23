// Bad accesses that lie several calls deep. A macro picks one.
#include <cuda_fp16.h>

#include <vector>

#include "third_party/copies.cuh"

#if defined(TWO_COPIES)
template <class T>
__global__ void add_rows(const T *left, const T *right, float *sums, int width) {
  __shared__ float one[2][32], other[2][32];
  for (int row = 0; row < 2; row++) {
    copies::Row near = copies::part_of(left, row, width), far = copies::part_of(right, row, 32);
    copies::begin(&one[row][threadIdx.x], near);
    copies::begin(&other[row][threadIdx.x], far);
  }
  copies::finish();
  sums[threadIdx.x] = one[threadIdx.x % 2][0] + other[threadIdx.x % 2][0];
}

int main() {
  float *left, *right, *sums;
  cudaMalloc(&left, 64 * sizeof(float));
  cudaMalloc(&right, 64 * sizeof(float));
  cudaMalloc(&sums, 32 * sizeof(float));
  add_rows<<<1, 32>>>(left, right, sums, 200);
  return cudaDeviceSynchronize();
}

#elif defined(TWO_TILES)
__global__ void add_tiles(const __grid_constant__ CUtensorMap left, const __grid_constant__ CUtensorMap right) {
  __shared__ alignas(128) float one[2][256], other[2][256];
  __shared__ unsigned long arrived;
  unsigned barrier = copies::shared_address(&arrived), is_done = 0;
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier));
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 4096;" ::"r"(barrier));
  for (int stage = 0; stage < 2; stage++) {
    copies::begin_tile(one[stage], left, stage * 8, barrier);
    copies::begin_tile(other[stage], right, stage * 8, barrier);
  }
  while (!is_done)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_done) : "r"(barrier));
}

CUtensorMap sixteen_rows(int allocated) {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  void *matrix;
  cudaMalloc(&matrix, allocated * 128 * sizeof(float));
  CUtensorMap map;
  cuuint64_t extents[] = {128, 16}, strides[] = {128 * sizeof(float)};
  cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, extents, strides, box, steps, {}, {}, {}, {});
  return map;
}

int main() {
  add_tiles<<<1, 1>>>(sixteen_rows(8), sixteen_rows(16));
  return cudaDeviceSynchronize();
}

#elif defined(PACKED_ROWS)
struct Packed {
  __half scale;
  signed char levels[30];
};

__device__ __forceinline__ float scale_in(const void *bytes, int n) {
  const Packed *blocks = (const Packed *)bytes;
  return blocks[n].scale;
}

__global__ void scales(const void *table, const int *ids, float *out, size_t row_bytes) {
  const int id = ids[blockIdx.x];
  const void *row = (const char *)table + id * row_bytes;
  out[blockIdx.x * 8 + threadIdx.x] = scale_in(row, threadIdx.x);
}

int main() {
  std::vector<int> chosen = {7, 99, 103, 0};
  void *table;
  int *ids;
  float *out;
  cudaMalloc(&table, 100 * 8 * sizeof(Packed));
  cudaMalloc(&ids, 4 * sizeof(int));
  cudaMalloc(&out, 32 * sizeof(float));
  cudaMemcpy(ids, chosen.data(), 4 * sizeof(int), cudaMemcpyHostToDevice);
  scales<<<4, 8>>>(table, ids, out, 8 * sizeof(Packed));
  return cudaDeviceSynchronize();
}

#elif defined(GATHER)
#include <thrust/device_vector.h>
#include <thrust/gather.h>

int main() {
  std::vector<int> order(600);
  for (int n = 0; n < 600; n++) order[n] = n * n % 500;
  order[321] = 700;
  thrust::device_vector<int> places = order;
  thrust::device_vector<float> weights(500);
  thrust::device_vector<float> picked(600);
  thrust::gather(places.begin(), places.end(), weights.begin(), picked.begin());
}

#elif defined(ROUNDABOUT)
#include "third_party/tiles.cuh"

// In each, the first call has the kernel's pointer though its line doesn't name it, and the second is innocent.
__global__ void bound_later(const float *table, float *out, int n) {
  copies::Row row;
  row.bind(table);
  float far = tiles::peek(row.first + n + threadIdx.x);
  out[threadIdx.x] = far + tiles::peek(table + threadIdx.x);
}

__global__ void kept_as_number(const float *table, float *out, int n) {
  unsigned long long at = (unsigned long long)table + 4 * n;
  float far = tiles::peek((const float *)at + threadIdx.x);
  out[threadIdx.x] = far + tiles::peek(table + threadIdx.x);
}
#endif
