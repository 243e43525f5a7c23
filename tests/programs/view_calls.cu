// Launches one of library_views.cu's kernels a row too far. Usage: view_calls [span]
#include "library_views.cu"

int main(int argc, char **) {
  float *out, *cells;
  cudaMalloc(&out, 32 * sizeof(float));
  cudaMalloc(&cells, 256 * sizeof(float));
  if (argc > 1)
    spanned<<<1, 32>>>(out, {cells, 256}, 240);
  else
    helped<<<1, 32>>>(out, Grid(cells, 8, 32), 7);
  return cudaDeviceSynchronize() != cudaSuccess;
}
