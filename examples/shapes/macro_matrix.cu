// A statement over several lines, with the access inside a macro, in a two-dimensional grid.
#include <cstdio>

#define AT(m, r, c) m[(r) * width + (c)]

__global__ void blur(float *out, const float *image, int width, int height) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row == height - 1 && col == 0)
    AT(out, row, col) = 0.5f * AT(image, row, col) +
                        0.5f * AT(image, row + 1, col);
}

int main() {
  const int width = 24, height = 20;
  float *image, *out;
  cudaMalloc(&image, width * height * sizeof(float));
  cudaMalloc(&out, width * height * sizeof(float));
  blur<<<dim3(3, 5), dim3(8, 4)>>>(out, image, width, height);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
