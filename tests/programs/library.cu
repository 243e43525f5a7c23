// Templates and overloads in a shared library, with module data, launched directly or from a graph.
#include <cstdio>

__device__ int bias = 7;
__constant__ int weights[2] = {2, 3};

template <typename T, int STEP> __global__ void shift(T *out, const T *in) {
  out[threadIdx.x] = in[threadIdx.x + STEP] * weights[1] + bias;
}

__global__ void shift(char *out) { out[threadIdx.x] = 1; }

extern "C" void work(bool graph) {
  int *in, *out, first = 0;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMalloc(&in, 64 * sizeof(int));
  cudaMalloc(&out, 64 * sizeof(int));
  cudaMemset(in, 1, 64 * sizeof(int));
  shift<<<1, 64>>>((char *)out);
  shift<float, 0><<<1, 64>>>((float *)out, (float *)in);
  shift<int, 0><<<1, 64>>>(out, in);
  shift<int, 1><<<1, 32>>>(out, in);
  cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
  printf("first = %d\n", first);
  fflush(stdout);
  if (graph) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  shift<int, 1><<<1, 64, 0, stream>>>(out, in);
  if (graph) {
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    cudaStreamEndCapture(stream, &captured);
    cudaGraphInstantiate(&ready, captured, 0);
    cudaGraphLaunch(ready, stream);
  }
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
