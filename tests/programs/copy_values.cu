// Each thread copies one value with the kernel's first store, and then goes on to use it.
template <typename T> __device__ void copy(T *copies, T *triples, const T *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  T value = values[i];
  copies[i] = value;
  triples[i] = 3 * value + i;
}

extern "C" __global__ void copy32(unsigned *copies, unsigned *triples, const unsigned *values) { copy(copies, triples, values); }
extern "C" __global__ void copy64(size_t *copies, size_t *triples, const size_t *values) { copy(copies, triples, values); }
