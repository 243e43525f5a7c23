// An array of structs: the last particle reads its missing neighbour's mass.
#include <cstdio>

struct Particle {
  float x, y, z, mass;
  int id;
};

__global__ void pull(float *force, const Particle *particles, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  force[i] = particles[i].mass * particles[i + 1].mass;
}

int main() {
  const int n = 300;
  Particle *particles;
  float *force;
  cudaMalloc(&particles, n * sizeof(Particle));
  cudaMalloc(&force, n * sizeof(float));
  pull<<<3, 128>>>(force, particles, n);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
