// A launch that the host compiler inlines into main, with nvcc's own wrapper. It is never run.
template <class F> __global__ void for_each(F f) { f(threadIdx.x); }

static void fill(float *out) {
  for_each<<<1, 32>>>([=] __device__(int i) { out[i] = 1; });
}

int main() { fill(nullptr); }
