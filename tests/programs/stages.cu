// A producer that leaves one stage early, so that the consumers wait for ever at a barrier in an array.
#include <cstdint>
#include <cstdio>

struct Gate {
  uint64_t state;
  __device__ uint32_t address() { return __cvta_generic_to_shared(this); }
  __device__ void open_for(int n) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(n)); }
  __device__ void signal() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  __device__ void pass() {
    asm volatile("{ .reg .pred done; again: nanosleep.u32 20; mbarrier.test_wait.parity.shared.b64 done, [%0], 0;"
                 "@!done bra again; }" ::"r"(address()) : "memory");
  }
};
struct Ring {
  float slots[4];
  Gate ready[4];
};

__global__ void relay(float *out, int stages) {
  __shared__ Ring ring;
  if (threadIdx.x < 4) ring.ready[threadIdx.x].open_for(1);
  __syncthreads();
  for (int n = 0; threadIdx.x == 32 && n < stages - 1; n++) {
    ring.slots[n % 4] = n;
    ring.ready[n % 4].signal();
  }
#pragma unroll 1
  for (int n = 0, stage = 0; threadIdx.x < 32 && n < stages; n++, stage = stage == 3 ? 0 : stage + 1) {
    ring.ready[stage].pass();
    out[threadIdx.x] += ring.slots[stage];
  }
}

int main() {
  float *out;
  cudaMalloc(&out, 32 * sizeof(float));
  relay<<<1, 64>>>(out, 3);
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
