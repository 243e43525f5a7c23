// Kernels to step backwards in. The first argument names one, and the second is the depth of its loop.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int FAR = 1 << 28, THREADS = 128, BLOCKS = 40, COUNT = THREADS * BLOCKS;
__constant__ int bias[4];
__device__ int scale = 1;

__device__ __forceinline__ int inlined(const int *keys, int at) {
  int key = keys[at];  // inlined: key
  return key * scale;  // inlined: return
}

__device__ __noinline__ int called(int value, int step) {
  int sum = value + bias[step % 4];  // called: sum
  return sum;                        // called: return
}

__global__ void walk(const int *keys, float *out, int depth) {
  int t = blockIdx.x * blockDim.x + threadIdx.x, best = 0;  // walk: t
  for (int step = 0; step < depth; step++) {                // walk: for
    int key = inlined(keys, t);                             // walk: key
    if (step == 2) best = keys[step] + 7;                   // walk: best
    if (step % 2 == 0) {                                    // walk: if
      key = called(key, step);                              // walk: even
    } else {
      key = keys[t + 1] + key;  // walk: odd
    }
    int at = step == depth - 1 ? key : t;  // walk: at
    out[at] = step + best;                 // walk: store
  }
}

__global__ void checked(const int *keys, float *out, int depth) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  int key = keys[t];    // checked: key
  assert(key < COUNT);  // checked: assert
  out[t] = key + depth;
}

__global__ void tiled(const int *keys, float *out, int depth) {
  __shared__ int tile[THREADS];
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = keys[t] >> 12;          // tiled: fill
  __syncthreads();                            // tiled: barrier
  int at = tile[(threadIdx.x + 64) % THREADS];  // tiled: at
  out[t] = tile[at] + depth;                  // tiled: read
}

__global__ void timed(const int *keys, float *out, int depth) {
  int t = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int step = 0; step < depth; step++) {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now * 0x9E3779B97F4A7C15ull >> 63) sum += called(sum, step);
    __nanosleep(2000);
  }
  out[keys[t]] = sum;  // timed: store
}

__global__ void in_place(int *keys, float *out, int) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  float before = out[t];  // in_place: before
  out[t] = before + 1;
  out[keys[t]] = before;  // in_place: store
}

int main(int count, char **words) {
  const char *name = count > 1 ? words[1] : "walk";
  int depth = count > 2 ? atoi(words[2]) : 5, *keys, biases[] = {1, 2, 3, 4};
  float *out;
  std::vector<int> given(COUNT + 1);
  const char *signal_file = count > 3 ? words[3] : NULL;  // with this it is healthy, and waits until the file exists
  if (!signal_file) given[30 * THREADS + 77] = FAR;
  cudaMalloc(&keys, given.size() * 4), cudaMalloc(&out, COUNT * 4), cudaMemset(out, 0, COUNT * 4);
  cudaMemcpy(keys, given.data(), given.size() * 4, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(bias, biases, sizeof biases);
  if (signal_file) puts("ready"), fflush(stdout);
  while (signal_file && !fopen(signal_file, "r")) continue;
  if (!strcmp(name, "walk")) walk<<<BLOCKS, THREADS>>>(keys, out, depth);
  if (!strcmp(name, "checked")) checked<<<BLOCKS, THREADS>>>(keys, out, depth);
  if (!strcmp(name, "tiled")) tiled<<<BLOCKS, THREADS>>>(keys, out, depth);
  if (!strcmp(name, "timed")) timed<<<BLOCKS, THREADS>>>(keys, out, depth);
  if (!strcmp(name, "in_place")) in_place<<<BLOCKS, THREADS>>>(keys, out, depth);
  return cudaDeviceSynchronize() != cudaSuccess;
}
