// The bad read is in a functor, many frames deep in a thrust kernel.
#include <cstdio>
#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

struct Shift {
  float *to;
  const float *from;
  __device__ void operator()(int i) const { to[i] = from[i + 1]; }
};

int main() {
  float *from, *to;
  cudaMalloc(&from, 700 * sizeof(float));
  cudaMalloc(&to, 700 * sizeof(float));
  thrust::for_each_n(thrust::cuda::par_nosync, thrust::counting_iterator<int>(0), 700, Shift{to, from});
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
