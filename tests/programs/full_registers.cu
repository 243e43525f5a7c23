// Kernels that leave a gate nothing to spare. The argument names one, in which thread 9 reads values[1000] of 1000.
#include <cstdio>
#include <cstring>

template <int LIVE> __device__ __forceinline__ void crowded(volatile float *work, const float *values, const int *ids) {
  float kept[LIVE];
#pragma unroll
  for (int n = 0; n < LIVE; n++) kept[n] = work[n];
  float value = values[((volatile const int *)ids)[threadIdx.x]];
#pragma unroll
  for (int n = 0; n < LIVE; n++) work[n] = kept[LIVE - 1 - n] + value;
}

__global__ void __launch_bounds__(1024, 1) at_64(float *work, const float *values, const int *ids) {
  crowded<56>(work, values, ids);
}
__global__ void at_255(float *work, const float *values, const int *ids) { crowded<280>(work, values, ids); }

#if __CUDA_ARCH_FEAT_SM90_ALL
#define SET_REGISTERS(how) asm volatile("setmaxnreg." how ";")
#else
#define SET_REGISTERS(how)
#endif
__global__ void __launch_bounds__(256, 2) changing(float *work, const float *values, const int *ids) {
  if (threadIdx.x < 128) {
    SET_REGISTERS("dec.sync.aligned.u32 24");
    work[threadIdx.x] = values[ids[threadIdx.x]];
  } else {
    SET_REGISTERS("inc.sync.aligned.u32 168");
    crowded<140>(work, values, ids);
  }
}

// Its first access comes before its stack pointer, which it never uses, has arrived.
__global__ void at_once(float *work, const float *values, int last) {
  if (values[blockIdx.x / last * 991 + threadIdx.x % 10] > 1) *work = 1;
}

int main(int, char **words) {
  int on_host[1024] = {}, *ids;
  float *work, *values;
  on_host[9] = 1000;
  cudaMalloc(&work, 4096), cudaMalloc(&values, 1000 * sizeof(float)), cudaMalloc(&ids, sizeof on_host);
  cudaMemcpy(ids, on_host, sizeof on_host, cudaMemcpyHostToDevice);
  if (!strcmp(words[1], "at_64")) at_64<<<1, 1024>>>(work, values, ids);
  if (!strcmp(words[1], "at_255")) at_255<<<1, 256>>>(work, values, ids);
  if (!strcmp(words[1], "changing")) changing<<<1, 256>>>(work, values, ids);
  if (!strcmp(words[1], "at_once")) at_once<<<500001, 256>>>(work, values, 500000);
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
