// A static shared tile, and a row too many.
#include <cstdio>

constexpr int ROWS = 8, COLS = 16;

__global__ void stage(float *out, int extra) {
  __shared__ float tile[ROWS][COLS];
  int row = threadIdx.y + (threadIdx.y == 7 && threadIdx.x == 2 ? extra : 0);
  tile[row][threadIdx.x] = 1.f;
  __syncthreads();
  out[threadIdx.y * COLS + threadIdx.x] = tile[7 - threadIdx.y][threadIdx.x];
}

int main() {
  float *out;
  cudaMalloc(&out, ROWS * COLS * sizeof(float));
  stage<<<1, dim3(COLS, ROWS)>>>(out, 1);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
