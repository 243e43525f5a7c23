// After a grid-wide barrier, one thread of a cooperative launch sums one partial result too many.
#include <cooperative_groups.h>

__global__ void total(int *partial, int *sum) {
  if (threadIdx.x == 0) partial[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  if (blockIdx.x == 5 && threadIdx.x == 0)
    for (int b = 0; b <= gridDim.x; b++) *sum += partial[b];
}

int main() {
  int *partial, *sum;
  cudaMalloc(&partial, 40 * sizeof(int));
  cudaMalloc(&sum, sizeof(int));
  void *arguments[] = {&partial, &sum};
  cudaLaunchCooperativeKernel((void *)total, 40, 64, arguments);
  cudaDeviceSynchronize();
}
