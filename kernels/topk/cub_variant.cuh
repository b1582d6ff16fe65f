// Calls a DeviceBatchedTopK on a Problem, for the one variant that this library is built for.
//
// An instantiation takes seconds to compile, so harness/fairlap/topk/variant.py builds only those
// that are used. It sets all of these macros.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/device/device_batched_topk.cuh>
#include <cuda/iterator>
#include <cuda/std/bit>
#include <cuda/stream>

#include "../common/cuda_status.cuh"
#include "problem.h"

#ifndef TOPK_KEY
#define TOPK_KEY float
#define TOPK_VALUE_BYTES 4  // 0 for keys alone
#define TOPK_INDICES 1      // the values are the column indices
#define TOPK_HAS_STARTS 0
#define TOPK_HAS_RAW_INDICES 0
#define TOPK_LARGEST 1
#define TOPK_MAX_WIDTH 1024
#define TOPK_MAX_K INT32_MAX
#define TOPK_CONSTANT_K 0  // every row's k is TOPK_MAX_K
#define TOPK_ORDER unsorted
#define TOPK_DETERMINISM not_guaranteed
#define TOPK_TIE_BREAK unspecified
#endif

namespace fairlap::topk {
namespace {

using Key = TOPK_KEY;
using KeyBits = SizedInt<sizeof(Key)>;
using Value = SizedInt<TOPK_VALUE_BYTES>;

template <class T>
auto segments(const AnyMatrix& rows) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(static_cast<T*>(rows.data)),
                                     rows.stride_in_items());
}

// The static bound picks CUB's kernel, and the run-time one sizes its launch and its scratch.
template <int kStaticLimit>
auto per_segment(const Counts& counts) {
  return cuda::args::deferred_sequence{
      cuda::make_transform_iterator(cuda::make_counting_iterator(0), counts),
      cuda::args::bounds<0, kStaticLimit>(), cuda::args::bounds(0, counts.limit)};
}

auto k_argument(const Problem& p) {
  if constexpr (TOPK_CONSTANT_K) {
    return cuda::args::constant<TOPK_MAX_K>{};
  } else {
    return per_segment<TOPK_MAX_K>(p.k);
  }
}

template <class... Properties>
auto environment(cudaStream_t stream, Properties... properties) {
  namespace exec = cuda::execution;
  return cuda::std::execution::env{
      exec::require(exec::determinism::TOPK_DETERMINISM, exec::tie_break::TOPK_TIE_BREAK,
                    exec::output_ordering::TOPK_ORDER),
      cuda::stream_ref{stream}, properties...};
}

// With no scratch, this only says how much it needs.
template <class TopK, class... Properties>
cudaError_t select(Problem& p, cudaStream_t stream, Properties... properties) {
  const auto env = environment(stream, properties...);
  const auto call = [&](auto... values) {
    const auto keys = segments<const Key>(p.keys);
    const auto keys_out = segments<Key>(p.keys_out);
    const auto sizes = per_segment<TOPK_MAX_WIDTH>(p.lengths);
    const auto k = k_argument(p);
    const auto with = [&](auto algorithm) {
      return algorithm(p.scratch.data, p.scratch.bytes, keys, keys_out, values..., sizes, k, p.rows,
                       env);
    };
    if constexpr (sizeof...(values) == 0 && TOPK_LARGEST) {
      return with([](auto&&... arguments) { return TopK::MaxKeys(arguments...); });
    } else if constexpr (sizeof...(values) == 0) {
      return with([](auto&&... arguments) { return TopK::MinKeys(arguments...); });
    } else if constexpr (TOPK_LARGEST) {
      return with([](auto&&... arguments) { return TopK::MaxPairs(arguments...); });
    } else {
      return with([](auto&&... arguments) { return TopK::MinPairs(arguments...); });
    }
  };
  if constexpr (TOPK_VALUE_BYTES == 0) {
    return call();
  } else if constexpr (TOPK_INDICES) {
    const auto columns = cuda::make_constant_iterator(cuda::make_counting_iterator(0));
    return call(columns, segments<Value>(p.values_out));
  } else {
    return call(segments<const Value>(p.values), segments<Value>(p.values_out));
  }
}

template <class TopK>
cudaError_t select_and_pad(Problem& p, cudaStream_t stream) {
  const Key key_pad = cuda::std::bit_cast<Key>(static_cast<KeyBits>(p.key_pad));
  if constexpr (TOPK_VALUE_BYTES == 0) {
    return select<TopK>(p, stream, TopK::OutputPadding(key_pad));
  } else {
    return select<TopK>(p, stream, TopK::OutputPadding(key_pad, static_cast<Value>(p.value_pad)));
  }
}

}  // namespace
}  // namespace fairlap::topk
