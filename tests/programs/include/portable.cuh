// A stand-in for a portability layer such as Kokkos. It is included with <>, so its source is never read.
#pragma once

#define KOKKOS_LAMBDA [=] __host__ __device__

namespace portable {
template <typename T> struct View {
  long owner;
  T *data;
  long width;
  __host__ __device__ T &operator()(long i) const { return data[i]; }
  __host__ __device__ T &operator()(long i, long j) const { return data[i * width + j]; }
  __host__ __device__ T &at(long i) const { return data[i]; }
  __host__ __device__ long extent(int) const { return width; }
};

struct Pair {
  int first, second;
};

struct Triple {
  int first, second, third;
};

template <typename Body> __global__ void launch(Body body) { body(threadIdx.x); }
template <typename Body> void parallel_for(Body body) { launch<<<1, 32>>>(body); }
}  // namespace portable
