// Correct programs whose kernels wait for something that the host has yet to do. The argument names one.
#include <cerrno>
#include <cstdio>
#include <string>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

__global__ void await(volatile int *flag, int *scratch) {
  while (!*flag) {}
  *scratch = 1;
}

__global__ void release(volatile int *flag) { *flag = 1; }

__global__ void ncclDevKernel_AllReduce(volatile int *flag) {
  cudaTriggerProgrammaticLaunchCompletion();
  while (!*flag) {}
}

__global__ void after_collective(int *out) {
  cudaGridDependencySynchronize();
  *out = 1;
}

cudaStream_t first, second;
int *flag, *scratch;

// Far more memory is freed than the guards may hold back, before the kernel is released from another stream.
void churn() {
  await<<<1, 1, 0, first>>>(flag, scratch);
  for (int round = 0; round < 1200; round++) {
    int *buffer;
    cudaMallocAsync(&buffer, 64, round < 100 ? first : second);
    cudaFreeAsync(buffer, first);
  }
  release<<<1, 1, 0, second>>>(flag);
}

void park_behind_collective() {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{1, 32, 0, first, &early, 1};
  ncclDevKernel_AllReduce<<<1, 1, 0, first>>>(flag);
  cudaLaunchKernelEx(&config, after_collective, scratch);
}

void release_on_input() {
  std::thread([] {
    epoll_event input{EPOLLIN};
    int waiter = epoll_create1(0);
    epoll_ctl(waiter, EPOLL_CTL_ADD, 0, &input);
    puts("waiting"), fflush(stdout);
    if (epoll_wait(waiter, &input, 1, -1) < 0) printf("epoll_wait failed with %d\n", errno);
    *flag = 1;
  }).detach();
}

int main(int, char **words) {
  std::string name = words[1];
  flag = (int *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  cudaHostRegister(flag, 4096, cudaHostRegisterMapped), cudaMalloc(&scratch, 4);
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  release<<<1, 1>>>(scratch), after_collective<<<1, 1>>>(scratch);  // to load a kernel waits for those that run
  cudaDeviceSynchronize();
  if (name == "churn") churn();
  else if (name == "parked") park_behind_collective(), release_on_input();
  else await<<<1, 1, 0, first>>>(flag, scratch), release_on_input();
  puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
