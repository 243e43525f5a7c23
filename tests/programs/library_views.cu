// Libraries' views as parameters. view_calls.cu runs some of these kernels; the rest are only analysed.
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include <packed_accessor.cuh>

using cuda::std::dextents;
using cuda::std::mdspan;
using Grid = mdspan<float, dextents<int, 2>>;
using Tiles = mdspan<const float, cuda::std::extents<size_t, cuda::std::dynamic_extent, 32>>;

__global__ void packed(float *out, torch::PackedTensorAccessor32<float, 2> image, int y) {
  int x = threadIdx.x;
  if (x < image.size(1)) out[x] = image[y + 1][x];
}

template <typename scalar_t>
__global__ void gated(scalar_t *out, const torch::PackedTensorAccessor64<scalar_t, 3> gates, int n) {
  const int x = threadIdx.x;
  out[x] = gates[n][2][x];
}
template __global__ void gated(float *, torch::PackedTensorAccessor64<float, 3>, int);

__global__ void sliced(float *out, torch::PackedTensorAccessor32<float, 2> image, int y) {
  auto row = image[y + 1];
  out[threadIdx.x] = row[threadIdx.x];
}

__global__ void looked_up(float *out, torch::PackedTensorAccessor32<float, 2> table, const int *ids) {
  const int id = ids[blockIdx.x];
  out[threadIdx.x] = table[id][threadIdx.x];
}

__global__ void by_rows(float *out, Grid image, int y) {
  int x = threadIdx.x;
  out[x] = image(y, x) + image(y + 1, x);
}

__global__ void by_columns(float *out, mdspan<float, dextents<short, 2>, cuda::std::layout_left> image, int y) {
  int x = threadIdx.x;
  out[x] = image(x, y + 1);
}

__global__ void strided(float *out, mdspan<float, dextents<int, 2>, cuda::std::layout_stride> image, int y) {
  int x = threadIdx.x;
  out[x] = image(y + 1, x);
}

__global__ void tiled(float *out, Tiles image, int y) {
  int x = threadIdx.x;
  out[x] = image(y + 1, x);
}

__device__ float below(const Grid &grid, int row, int x) { return grid(row + 1, x); }

__global__ void helped(float *out, Grid image, int y) { out[threadIdx.x] = below(image, y, threadIdx.x); }

__global__ void swapped(float *out, Grid image, Grid other, int y) {
  image = other;
  out[threadIdx.x] = image(y + 1, threadIdx.x);
}

__global__ void spanned(float *out, cuda::std::span<float> values, int first) {
  int i = first + threadIdx.x;
  if (i <= values.size()) out[threadIdx.x] = values[i];
}
