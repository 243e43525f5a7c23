// One bad read among many harmless ones, wherever the arguments put it.
// Usage: haystack BLOCKS BAD_BLOCK LAUNCHES ITERATIONS   (the last launch's last iteration faults)
#include <cstdio>
#include <cstdlib>

__global__ void search(float *out, const float *table, int size, int bad_block, int launch, int bad_launch,
                       int iterations) {
  float sum = 0;
#pragma unroll 1
  for (int pass = 0; pass < iterations; pass++) {
    bool bad = blockIdx.x == bad_block && threadIdx.x == 232 && launch == bad_launch && pass == iterations - 1;
    int slot = bad ? size : (threadIdx.x + pass) % size;
    sum += table[slot];
  }
  out[threadIdx.x] = sum;
}

int main(int argc, char **argv) {
  if (argc != 5) return 2;
  const int size = 1000, launches = atoi(argv[3]);
  float *table, *out;
  cudaMalloc(&table, size * sizeof(float));
  cudaMalloc(&out, 256 * sizeof(float));
  cudaMemset(table, 0, size * sizeof(float));
  for (int launch = 0; launch < launches; launch++)
    search<<<atoi(argv[1]), 256>>>(out, table, size, atoi(argv[2]), launch, launches - 1, atoi(argv[4]));
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
