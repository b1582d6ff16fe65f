// The three largest keys of each of three segments, with their indices, padded to a fixed width.
//
//   nvcc -std=c++20 -arch=sm_90 -I "$CCCL_INCLUDE" example.cu -o example
//
// docs/topk.md says where the CCCL headers are.
#include <thrust/universal_vector.h>

#include <cmath>
#include <cstdio>
#include <cuda/iterator>

#include "device_batched_topk.cuh"

template <class T>
auto rows_of(thrust::universal_vector<T>& items, int width) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(items.data().get()), width);
}

int main() {
  namespace exec = cuda::execution;
  constexpr int kSegments = 3, kWidth = 4, k = 3;
  thrust::universal_vector<float> keys{5, 1, 9, 7, /**/ 2, 8, 0, 0, /**/ 0, 0, 0, 0};
  thrust::universal_vector<int> sizes{4, 2, 0};
  thrust::universal_vector<float> top_keys(kSegments * k);
  thrust::universal_vector<int> top_indices(kSegments * k);

  const cuda::std::execution::env env{
      exec::require(exec::determinism::not_guaranteed, exec::tie_break::unspecified,
                    exec::output_ordering::sorted),
      fairlap::OutputPadding(-INFINITY, -1)};
  cudaError_t status = fairlap::DeviceBatchedTopK::MaxPairs(
      rows_of(keys, kWidth), rows_of(top_keys, k),
      cuda::make_constant_iterator(cuda::make_counting_iterator(0)), rows_of(top_indices, k),
      cuda::args::deferred_sequence{sizes.data().get(), cuda::args::bounds<0, kWidth>()},
      cuda::args::constant<k>{}, kSegments, env);
  if (status == cudaSuccess) status = cudaDeviceSynchronize();
  if (status != cudaSuccess) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return 1;
  }

  for (int slot = 0; slot < kSegments * k; ++slot) {
    std::printf("%g at %d%s", top_keys[slot], top_indices[slot], slot % k == k - 1 ? "\n" : ", ");
  }
}
