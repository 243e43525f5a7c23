// Kernels that each need one more thing than their arguments to be replayed. The argument names the one to run.
#include <cooperative_groups.h>
#include <cstdio>
#include <string>

namespace cg = cooperative_groups;
constexpr int COUNT = 1000, FAR = 1 << 28;
__constant__ int stride;
__device__ int shifts[32];

__global__ void set_shifts() { shifts[threadIdx.x] = threadIdx.x == 9 ? FAR : 0; }
__global__ void by_variables(int *out) { out[threadIdx.x * stride + shifts[threadIdx.x]] = 1; }
__global__ void by_table(int *out, int **rows) { out[rows[1][threadIdx.x]] = 1; }
__global__ void plain(int *out, const int *ids) { out[ids[threadIdx.x]] = 1; }
__global__ void make_ids(int *ids, int far) { ids[threadIdx.x] = threadIdx.x == 9 ? far : 0; }
__global__ void touch_ids(int *ids) { ids[32 + threadIdx.x] = 5; }
__global__ void just_past(int *out) { out[threadIdx.x] = 1; }

__global__ void in_cluster(int *out, const int *ids) {
  extern __shared__ int staged[];
  cg::cluster_group cluster = cg::this_cluster();
  staged[20000 + threadIdx.x] = blockIdx.x ? 0 : ids[threadIdx.x];
  cluster.sync();
  int id = cluster.map_shared_rank(staged, 0)[20000 + threadIdx.x];
  if (cluster.block_rank() == 1) out[id] = 1;
  cluster.sync();
}

__global__ void in_grid(int *out, const int *ids) {
  cg::this_grid().sync();
  if (blockIdx.x == 1) out[ids[threadIdx.x]] = 1;
}

__global__ void doubling(int *out, int *ids) {
  int id = ids[threadIdx.x];
  ids[threadIdx.x] = id + FAR / 2;
  __threadfence();
  out[id] = 1;
}

__global__ void appending(int *out, int *length) { out[atomicAdd(length, 1)] = 1; }
__global__ void from_heap(int **held) { *held = (int *)malloc(128), memset(*held, 0, 128); }
__global__ void using_heap(int *out, int **held, const int *ids) { out[(*held)[threadIdx.x] + ids[threadIdx.x]] = 1; }

int main(int, char **words) {
  std::string name = words[1];
  int host[64] = {}, *out, *ids, **rows, three = 3;
  host[9] = FAR;
  cudaMalloc(&out, COUNT * sizeof(int)), cudaMalloc(&rows, 2 * sizeof(int *));
  if (name == "pinned") cudaMallocHost(&ids, sizeof host);
  else if (name == "async") cudaMallocAsync(&ids, sizeof host, 0);
  else cudaMalloc(&ids, sizeof host);
  cudaMemcpy(ids, host, sizeof host, cudaMemcpyDefault);
  cudaMemcpy(rows + 1, &ids, sizeof ids, cudaMemcpyDefault);
  cudaMemcpyToSymbol(stride, &three, sizeof three);
  if (name == "variables") set_shifts<<<1, 32>>>(), by_variables<<<1, 32>>>(out);
  if (name == "table") by_table<<<1, 32>>>(out, rows);
  if (name == "written") make_ids<<<1, 32>>>(ids, FAR + 1), touch_ids<<<1, 32>>>(ids);
  if (name == "pinned" || name == "async" || name == "written") plain<<<1, 32>>>(out, ids);
  if (name == "padding") cudaMalloc(&out, 30 * sizeof(int)), just_past<<<1, 64>>>(out);
  if (name == "slack") cudaMalloc(&out, 30 * sizeof(int)), just_past<<<1, 31>>>(out);
  if (name == "overwritten") doubling<<<1, 32>>>(out, ids);
  if (name == "appending") appending<<<4, 256>>>(out, ids);
  if (name == "heap") from_heap<<<1, 1>>>(rows), using_heap<<<1, 32>>>(out, rows, ids);
  if (name == "cooperative") {
    void *arguments[] = {&out, &ids};
    cudaLaunchCooperativeKernel((void *)in_grid, 2, 32, arguments);
  }
  if (name == "cluster") {
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config{2, 32, 100000, 0, &cluster, 1};
    cudaFuncSetAttribute(in_cluster, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000);
    cudaLaunchKernelEx(&config, in_cluster, out, (const int *)ids);
  }
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorString(status));
  return status != cudaSuccess;
}
