// The count of float4s is rounded up, so the last one is partly missing.
#include <cstdio>

__global__ void total(float *out, const float *data, int n) {
  int quad = threadIdx.x;
  if (quad < (n + 3) / 4) {
    float4 v = reinterpret_cast<const float4 *>(data)[quad];
    out[quad] = v.x + v.y + v.z + v.w;
  }
}

int main() {
  float *data, *out;
  cudaMalloc(&data, 102 * sizeof(float));
  cudaMalloc(&out, 32 * sizeof(float));
  total<<<1, 32>>>(out, data, 102);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
