// One thread pushes too much onto a local stack.
#include <cstdio>

__global__ void walk(int *out, int depth, int pick) {
  int stack[16];
  int limit = threadIdx.x == 9 ? depth : 16;
#pragma unroll 1
  for (int top = 0; top < limit; top++) stack[top] = top * pick;
  out[threadIdx.x] = stack[pick];
}

int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  walk<<<1, 32>>>(out, 17, 3);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
