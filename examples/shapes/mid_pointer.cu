// The kernel is given the second half of a buffer, and runs one past it.
#include <cstdio>

__global__ void negate(double *half, int n) {
  for (int k = threadIdx.x; k <= n; k += blockDim.x) *(half + k) = -1.0;
}

int main() {
  double *whole;
  cudaMalloc(&whole, 500 * sizeof(double));
  negate<<<1, 64>>>(whole + 250, 250);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
