// The subscript has a side effect, so it must not be evaluated.
#include <cstdio>

__global__ void expand(int *out, const int *counts) {
  int cursor = threadIdx.x * 10;
#pragma unroll 1
  for (int k = 0; k < counts[threadIdx.x]; k++) out[cursor++] = k;
}

int main() {
  int host_counts[4] = {10, 10, 10, 11}, *counts, *out;
  cudaMalloc(&counts, sizeof host_counts);
  cudaMalloc(&out, 40 * sizeof(int));
  cudaMemcpy(counts, host_counts, sizeof host_counts, cudaMemcpyHostToDevice);
  expand<<<1, 4>>>(out, counts);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
