// Loads a cubin or fat binary through the driver call that the first argument names, and overruns a buffer with it.
// Usage: load_module CALL MODULE [OTHER_CUBIN]   (which is loaded 200 times first)
#include <cuda.h>
#include <fstream>
#include <string>

extern "C" __global__ void spill(int *cells) { cells[threadIdx.x] = 1; }

int main(int argc, char **argv) {
  std::ifstream file(argv[2]);
  std::string how = argv[1], image{std::istreambuf_iterator<char>(file), {}};
  CUmodule module;
  CUlibrary library;
  CUfunction function;
  void *cells, *arguments[] = {&cells};
  cudaMallocAsync(&cells, 31 * sizeof(int), 0);
  if (argc > 3) {
    std::ifstream other_file(argv[3]);
    std::string other{std::istreambuf_iterator<char>(other_file), {}};
    for (int n = 0; n < 200; n++) cuModuleLoadDataEx(&module, other.c_str(), 0, nullptr, nullptr);
  }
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
