// A library's views in functors and lambdas. Each is compiled by itself and analysed, but never run.
#include <portable.cuh>

using portable::parallel_for;
using portable::View;

#ifdef GATHER
struct Gather {
  View<float> out, table;
  View<int> ids;
  __device__ void operator()(int i) const { out(i) = table(ids(i)); }
};
void gather(Gather body) { parallel_for(body); }
#endif

#ifdef MIXED
void weigh(View<float> out, View<float> table, const float *weights) {
  parallel_for(KOKKOS_LAMBDA(int i) {
    out(i) = table.at(256 + i) * weights[i];  // mixed
  });
}
#endif

#ifdef COUNTED
void count(View<int> bins, View<int> ids) {
  parallel_for([=] __device__(int i) { atomicAdd(&bins(ids(i)), 1); });
}
#endif
