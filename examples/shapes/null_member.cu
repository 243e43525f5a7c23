// One pointer of a struct was never allocated.
#include <cstdio>

struct Mesh {
  int count;
  float *points;
  float *weights;
};

__global__ void weigh(Mesh mesh) {
  if (threadIdx.x == 5) mesh.points[threadIdx.x] = 2 * mesh.weights[threadIdx.x];
}

int main() {
  Mesh mesh{32, nullptr, nullptr};
  cudaMalloc(&mesh.points, 32 * sizeof(float));
  weigh<<<1, 32>>>(mesh);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
