// A bad key reaches atomicAdd through a nested subscript, so the fault is inside a library header.
#include <cstdio>

__global__ void tally(unsigned *bins, const short *keys) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&bins[keys[i]], 1u);
}

int main() {
  short host_keys[512] = {}, *keys;
  host_keys[333] = 57;
  unsigned *bins;
  cudaMalloc(&bins, 50 * sizeof(unsigned));
  cudaMalloc(&keys, sizeof host_keys);
  cudaMemcpy(keys, host_keys, sizeof host_keys, cudaMemcpyHostToDevice);
  tally<<<4, 128>>>(bins, keys);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
