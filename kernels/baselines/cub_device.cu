// cub::DeviceTopK on a Problem of one row, whose length and k the host knows.
//
// harness/fairlap/topk/cub_device.py sets the macros.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/device/device_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

#include "../common/cuda_status.cuh"
#include "../topk/problem.h"
#include "fill.cuh"

#ifndef TOPK_KEY
#define TOPK_KEY float
#define TOPK_VALUE_BYTES 4  // 0 for keys alone
#define TOPK_INDICES 1      // the values are the column indices
#define TOPK_LARGEST 1
#endif

namespace fairlap::topk {
namespace {

using Key = TOPK_KEY;
using Value = SizedInt<TOPK_VALUE_BYTES>;

template <class... Values>
cudaError_t select(Problem& p, cudaStream_t stream, Values... values) {
  namespace exec = cuda::execution;
  const cuda::std::execution::env env{
      exec::require(exec::determinism::not_guaranteed, exec::output_ordering::unsorted),
      cuda::stream_ref{stream}};
  const auto with = [&](auto algorithm) {
    return algorithm(p.scratch.data, p.scratch.bytes, p.keys.row<const Key>(0),
                     p.keys_out.row<Key>(0), values..., p.lengths.limit, p.k.limit, env);
  };
  using TopK = cub::DeviceTopK;
  if constexpr (sizeof...(values) == 0 && TOPK_LARGEST) {
    return with([](auto&&... arguments) { return TopK::MaxKeys(arguments...); });
  } else if constexpr (sizeof...(values) == 0) {
    return with([](auto&&... arguments) { return TopK::MinKeys(arguments...); });
  } else if constexpr (TOPK_LARGEST) {
    return with([](auto&&... arguments) { return TopK::MaxPairs(arguments...); });
  } else {
    return with([](auto&&... arguments) { return TopK::MinPairs(arguments...); });
  }
}

}  // namespace

extern "C" const char* fairlap_topk_cub_device(Problem* p, cudaStream_t stream) {
  // This launches only if k is over the length.
  if (p->scratch.data) FAIRLAP_TRY((launch_fill<false, SizedInt<sizeof(Key)>, Value>(*p, stream)));
  if (p->lengths.limit == 0 || p->k.limit == 0) {
    p->scratch.ask_for(1);  // to be called again, for the pads
    return nullptr;
  }
#if TOPK_VALUE_BYTES == 0
  FAIRLAP_TRY(select(*p, stream));
#elif TOPK_INDICES
  FAIRLAP_TRY(select(*p, stream, cuda::counting_iterator<int32_t>(0), p->values_out.row<Value>(0)));
#else
  FAIRLAP_TRY(select(*p, stream, p->values.row<const Value>(0), p->values_out.row<Value>(0)));
#endif
  return nullptr;
}

}  // namespace fairlap::topk
