// Loads another module many times, then writes past the end in a kernel of its own.
// Usage: crowd CUBIN TIMES
#include <cstdlib>
#include <cuda.h>
#include <fstream>
#include <string>

__global__ void mark(float *cells, int slot) { cells[slot] = 1; }

int main(int, char **argv) {
  float *cells;
  cudaMalloc(&cells, 100 * sizeof(float));
  std::ifstream file(argv[1]);
  std::string image{std::istreambuf_iterator<char>(file), {}};
  for (int left = atoi(argv[2]); left > 0; left--) {
    CUmodule module;
    if (cuModuleLoadData(&module, image.data())) return 1;
  }
  mark<<<1, 1>>>(cells, 100);
  cudaDeviceSynchronize();
}
