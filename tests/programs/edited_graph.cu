// A graph is edited for each step, and the last step's buffer is too short. Usage: edited_graph kernel|child
#include <cstdio>
#include <cstring>

__global__ void fill(float *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = 1;
}

cudaGraph_t filling(cudaStream_t stream, float *out, int count) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  fill<<<1, 256, 0, stream>>>(out, count);
  cudaStreamEndCapture(stream, &graph);
  return graph;
}

int main(int, char **words) {
  bool has_child = !strcmp(words[1], "child");
  float *out;
  cudaStream_t stream;
  cudaGraphNode_t node;
  cudaGraphExec_t step;
  size_t one = 1;
  cudaStreamCreate(&stream);
  cudaMalloc(&out, 256 * sizeof(float));
  cudaGraph_t graph = filling(stream, out, 256), inner = graph;
  if (has_child) cudaGraphCreate(&graph, 0), cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, inner);
  cudaGraphGetNodes(graph, &node, &one);
  cudaGraphInstantiate(&step, graph, 0);
  for (int count = 100; count <= 140; count += 20) {
    cudaFree(out);
    cudaMalloc(&out, 128 * sizeof(float));
    void *arguments[] = {&out, &count};
    cudaKernelNodeParams parameters = {(void *)fill, 1, 256, 0, arguments, nullptr};
    if (has_child) cudaGraphExecChildGraphNodeSetParams(step, node, filling(stream, out, count));
    else cudaGraphExecKernelNodeSetParams(step, node, &parameters);
    cudaGraphLaunch(step, stream);
    cudaStreamSynchronize(stream);
  }
  puts(cudaGetErrorString(cudaGetLastError()));
}
