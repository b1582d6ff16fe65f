// cub::DeviceTopK on the first row of a Problem, which is full.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/device/device_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

#include "../cuda_status.cuh"
#include "problem.h"

#ifndef TOPK_KEY
#define TOPK_KEY float
#define TOPK_LARGEST 1
#endif

namespace fairlap::topk {

// With no scratch, this only sets `scratch_bytes`.
extern "C" const char* fairlap_topk_cub_device(Problem* p, cudaStream_t stream) {
  namespace exec = cuda::execution;
  const cuda::std::execution::env env{
      exec::require(exec::determinism::not_guaranteed, exec::output_ordering::unsorted),
      cuda::stream_ref{stream}};
  const auto select = [](auto&&... arguments) {
#if TOPK_LARGEST
    return cub::DeviceTopK::MaxPairs(arguments...);
#else
    return cub::DeviceTopK::MinPairs(arguments...);
#endif
  };
  FAIRLAP_TRY(select(p->scratch, p->scratch_bytes, p->keys.row<const TOPK_KEY>(0),
                     p->keys_out.row<TOPK_KEY>(0), cuda::counting_iterator<int32_t>(0),
                     p->values_out.row<int32_t>(0), p->lengths.limit, p->k.limit, env));
  return nullptr;
}

}  // namespace fairlap::topk
