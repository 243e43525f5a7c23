// A row pointer is passed to a device function that is not inlined, which reads before the matrix.
#include <cstdio>

__device__ __noinline__ float left_of(const float *row, int col) { return row[col - 1]; }

__global__ void gradient(float *out, const float *matrix, int cols) {
  const float *row = matrix + blockIdx.x * cols;
  out[blockIdx.x * cols + threadIdx.x] = row[threadIdx.x] - left_of(row, threadIdx.x);
}

int main() {
  float *matrix, *out;
  cudaMalloc(&matrix, 6 * 20 * sizeof(float));
  cudaMalloc(&out, 6 * 20 * sizeof(float));
  gradient<<<6, 20>>>(out, matrix, 20);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
