// A correct kernel to step through: a branch, a barrier and a loop.
__global__ void fold(int *out) {
  __shared__ int staged[64];
  int t = threadIdx.x, v = 0;
  out[t] = t;
  if (t % 2)
    v = 10 * t;
  else
    v = -t;
  staged[t] = v;
  __syncthreads();
  int other = staged[63 - t];
  for (int k = 0; k < 3; k++)
    v += other;
  out[t] = v;
}

int main() {
  int *out;
  cudaMalloc(&out, 64 * sizeof(int));
  fold<<<2, 64>>>(out);
  int sums[64], total = 0;
  cudaMemcpy(sums, out, sizeof sums, cudaMemcpyDeviceToHost);
  for (int sum : sums) total += sum;
  return total != 36992;
}
