// For the first thread, an unsigned i - 1 is four billion.
#include <cstdio>

__global__ void difference(int *out, const int *in, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[i] - in[i - 1];
}

int main() {
  int *in, *out;
  cudaMalloc(&in, 200 * sizeof(int));
  cudaMalloc(&out, 200 * sizeof(int));
  difference<<<2, 128>>>(out, in, 200);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
