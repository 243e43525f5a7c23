// Loads a cubin or fat binary through the driver call that the first argument names, and overruns a buffer with it.
#include <cuda.h>
#include <fstream>
#include <string>

extern "C" __global__ void spill(int *cells) { cells[threadIdx.x] = 1; }

int main(int, char **argv) {
  std::ifstream file(argv[2]);
  std::string how = argv[1], image{std::istreambuf_iterator<char>(file), {}};
  CUmodule module;
  CUlibrary library;
  CUfunction function;
  void *cells, *arguments[] = {&cells};
  cudaMallocAsync(&cells, 31 * sizeof(int), 0);
  if (how == "cuModuleLoad") cuModuleLoad(&module, argv[2]);
  if (how == "cuModuleLoadDataEx") cuModuleLoadDataEx(&module, image.c_str(), 0, nullptr, nullptr);
  if (how == "cuModuleLoadFatBinary") cuModuleLoadFatBinary(&module, image.c_str());
  if (how == "cuLibraryLoadFromFile") {
    cuLibraryLoadFromFile(&library, argv[2], nullptr, nullptr, 0, nullptr, nullptr, 0);
    cuLibraryGetModule(&module, library);
  }
  cuModuleGetFunction(&function, module, "spill");
  cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, nullptr, arguments, nullptr);
  return cuCtxSynchronize();
}
