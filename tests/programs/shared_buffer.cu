// A child adds 1 to as many elements of its parent's 1,000 as the argument says, through CUDA IPC.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

__global__ void add_one(int *counts, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) counts[i] += 1;
  __nanosleep(100000);
}

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))

struct Offer {
  cudaIpcMemHandle_t handle;
  size_t offset;
};

int borrow(int from, int n) {
  Offer offer;
  char *start;
  if (read(from, &offer, sizeof offer) != sizeof offer) return 1;
  if (cudaIpcOpenMemHandle((void **)&start, offer.handle, cudaIpcMemLazyEnablePeerAccess)) return 2;
  add_one<<<4, 256>>>((int *)(start + offer.offset), n);
  return cudaDeviceSynchronize() || cudaIpcCloseMemHandle(start);
}

int main(int, char **words) {
  int ends[2], host[1000], *counts, status, sum = 0;
  if (pipe(ends)) return 1;
  if (!fork()) return close(ends[1]), borrow(ends[0], atoi(words[1]));
  cudaMalloc(&counts, sizeof host);
  cudaMemset(counts, 0, sizeof host);
  add_one<<<4, 256>>>(counts, 1000);
  Offer offer;
  CUdeviceptr start, again = 0;  // as communication libraries find it, in two ways
  if (cudaDeviceSynchronize() || DRIVER(cuMemGetAddressRange_v2)(&start, nullptr, (CUdeviceptr)counts)) return 3;
  DRIVER(cuPointerGetAttribute)(&again, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start + 8);
  if (again != start) return 4;
  offer.offset = (CUdeviceptr)counts - start;
  if (cudaIpcGetMemHandle(&offer.handle, counts + 2) || write(ends[1], &offer, sizeof offer) < 0) return 5;
  if (wait(&status) < 0 || status || cudaMemcpy(host, counts, sizeof host, cudaMemcpyDeviceToHost)) return 6;
  for (int count : host) sum += count;
  printf("sum %d\n", sum);
  return cudaFree(counts);
}
