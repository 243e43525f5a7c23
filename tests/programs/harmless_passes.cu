// A correct kernel. One warp passes line 4 twice in each launch, while the others are still running.
#include <cstdio>

template <typename T> __device__ T lookup(const T *rows, int id) { return rows[id]; }

__global__ void gather(double *out, const double *rows, const int *ids, int n) {
  int end = blockIdx.x == 3 && threadIdx.x / 32 == 2 ? 2048 : n;
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < end; i += gridDim.x * blockDim.x)
    out[i] = lookup(rows, ids[i]);
}

int main() {
  const int n = 8192, count = 1000;
  static int ids[n];
  double *rows, *out;
  int *device_ids;
  cudaMalloc(&rows, count * sizeof(double));
  cudaMalloc(&out, n * sizeof(double));
  cudaMalloc(&device_ids, sizeof ids);
  cudaMemset(rows, 0, count * sizeof(double));
  for (int step = 0; step < 30; step++) {
    for (int i = 0; i < n; i++) ids[i] = (i * 7 + step) % count;
    cudaMemcpy(device_ids, ids, sizeof ids, cudaMemcpyHostToDevice);
    gather<<<8, 128>>>(out, rows, device_ids, n);
  }
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
