// The environment property that asks fairlap::DeviceBatchedTopK to pad its output.
#pragma once

#include <cuda/std/execution>
#include <cuda/std/tuple>

namespace fairlap {

struct get_output_padding_t : cuda::std::execution::forwarding_query_t {};

// OutputPadding(key_pad) for the Keys algorithms, and OutputPadding(key_pad, value_pad) for Pairs.
// A pad that its output's type cannot hold makes the call return cudaErrorInvalidValue.
template <class... Pads>
struct OutputPadding {
  cuda::std::tuple<Pads...> pads;

  __host__ __device__ constexpr explicit OutputPadding(Pads... pads) : pads(pads...) {}

  __host__ __device__ constexpr const OutputPadding& query(get_output_padding_t) const noexcept {
    return *this;
  }
};

}  // namespace fairlap
