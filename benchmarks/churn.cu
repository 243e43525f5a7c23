// Allocates and frees around every launch. The last launch writes past the end.
#include <cstdlib>

__global__ void poke(float *cells, int slot) { cells[slot] = 1; }

int main(int, char **argv) {
  for (int left = atoi(argv[1]); left > 0; left--) {
    float *cells;
    cudaMalloc(&cells, 100 * sizeof(float));
    poke<<<1, 1>>>(cells, left == 1 ? 100 : 0);
    cudaFree(cells);
  }
}
