// Correct kernels, in which one warp passes an access a few times while the others go round it as fast as they can.
// Each thread then checks that the access ran exactly as often as it should have.
#include <cstdio>

constexpr int BLOCKS = 32, THREADS = 512, PASSES = 6, RING = 1021;
struct State { unsigned counts[BLOCKS * THREADS], wrong, done; void *ring[RING]; };

#define ID (blockIdx.x * THREADS + threadIdx.x)
#define LEADS (blockIdx.x == 3 && threadIdx.x / 32 == 2)
#define EACH_PASS _Pragma("unroll 1") for (; LEADS ? passes < PASSES : passes % 64 || !*(volatile unsigned *)&s->done; passes++)

__device__ void finish(State *s, bool is_right) {
  if (LEADS) atomicExch(&s->done, 1);
  if (!is_right) atomicAdd(&s->wrong, 1);
}

extern "C" __global__ void count(State *s) {
  unsigned passes = 0;
  EACH_PASS
    asm volatile("red.global.add.u32 [%0], 1;" ::"l"(__cvta_generic_to_global(&s->counts[ID])) : "memory");  // count
  finish(s, atomicAdd(&s->counts[ID], 0) == passes);
}

extern "C" __global__ void chase(State *s) {
  unsigned passes = 0;
  void **at = s->ring;
  EACH_PASS
    at = (void **)*at;  // chase
  finish(s, at == &s->ring[passes % RING]);
}

extern "C" __global__ void skip(State *s) {
  unsigned passes = 0, *mine = &s->counts[ID];
  EACH_PASS
    if (LEADS) {
      while (clock() & 64) {}
      *mine = 1;  // skip
    }
  finish(s, atomicAdd(mine, 0) == LEADS);
}

int main(int, char **words) {
  static State state;
  State *s;
  cudaMalloc(&s, sizeof state);
  for (int n = 0; n < RING; n++) state.ring[n] = &s->ring[(n + 1) % RING];
  cudaMemcpy(s, &state, sizeof state, cudaMemcpyHostToDevice);
  (words[1][0] == 's' ? skip : words[1][1] == 'o' ? count : chase)<<<BLOCKS, THREADS>>>(s);
  cudaError_t error = cudaMemcpy(&state, s, sizeof state, cudaMemcpyDeviceToHost);
  printf("%s, %u wrong\n", cudaGetErrorString(error), state.wrong);
}
