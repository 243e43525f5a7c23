// Bad indices that pass through helpers. The argument chooses one: offset, fetch, pointer, row or passed.
#include <cstdio>
#include <cstring>

__device__ __forceinline__ int offset_of(int row, int stride, int column) { return row * stride + column; }
__device__ __forceinline__ float fetch(const float *matrix, int row, int stride, int column) {
  int at = row * stride + column;
  return matrix[at];
}
__device__ __forceinline__ const float *row_of(const float *matrix, int row, int stride) {
  return matrix + row * stride;
}
__device__ __forceinline__ float pick(const float *row, int column) { return row[column]; }

__global__ void by_offset(float *out, const float *matrix, int first, int stride) {
  out[threadIdx.x] = matrix[offset_of(first + blockIdx.x, stride, threadIdx.x)];
}
__global__ void by_fetch(float *out, const float *matrix, int first, int stride) {
  out[threadIdx.x] = fetch(matrix, first + blockIdx.x, stride, threadIdx.x);
}
__global__ void by_pointer(float *out, const float *matrix, int first, int stride) {
  const float *row = row_of(matrix, first + blockIdx.x, stride);
  out[threadIdx.x] = row[threadIdx.x];
}
__global__ void by_row(float *out, const float *table, const int *ids, long width) {
  const float *row = table + ids[blockIdx.x] * width;
  out[threadIdx.x] = row[threadIdx.x];
}
__global__ void by_passed(float *out, const float *table, const int *ids, long width) {
  const float *row = table + ids[blockIdx.x] * width;
  out[threadIdx.x] = pick(row, threadIdx.x);
}

int main(int, char **words) {
  const int rows = 40000, stride = 65536, id = 3000000;
  bool is_large = strcmp(words[1], "row") && strcmp(words[1], "passed");
  float *out, *matrix;
  int *ids;
  cudaMalloc(&out, 32 * sizeof(float)), cudaMalloc(&ids, sizeof id);
  cudaMalloc(&matrix, (is_large ? (size_t)rows * stride : 100 * 32) * sizeof(float));
  cudaMemcpy(ids, &id, sizeof id, cudaMemcpyHostToDevice);
  if (!strcmp(words[1], "offset")) by_offset<<<1, 32>>>(out, matrix, 33000, stride);
  if (!strcmp(words[1], "fetch")) by_fetch<<<1, 32>>>(out, matrix, 33000, stride);
  if (!strcmp(words[1], "pointer")) by_pointer<<<1, 32>>>(out, matrix, 33000, stride);
  if (!strcmp(words[1], "row")) by_row<<<1, 32>>>(out, matrix, ids, 32);
  if (!strcmp(words[1], "passed")) by_passed<<<1, 32>>>(out, matrix, ids, 32);
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
