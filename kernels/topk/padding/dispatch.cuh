// What the eight entry points share: find the property, check it, and hand CUB its key input.
#pragma once

#include <cuda/stream>

#include "../output_padding.cuh"
#include "agents.cuh"

namespace fairlap::padding {

template <class Segments>
using item_t = cub::detail::it_value_t<cub::detail::it_value_t<Segments>>;

template <class SegmentsIn, class SegmentsOut, class Pad>
auto padded_output(SegmentsOut segments, Pad pad) {
  using Item = item_t<SegmentsIn>;
  static_assert(cuda::std::is_constructible_v<Item, Pad> &&
                    !(cuda::std::is_integral_v<Item> && cuda::is_floating_point_v<Pad>),
                "fairlap::OutputPadding: a pad must convert to the type that it pads, and an "
                "integer output needs an integer pad.");
  return PaddedOutput<SegmentsOut, Item>{segments, static_cast<Item>(pad)};
}

// The types of the values, for the Keys algorithms.
struct NoValues {};

template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class... Pads>
auto make_tails(KeysOut keys_out, ValuesOut values_out, const OutputPadding<Pads...>& padding) {
  constexpr bool kKeysOnly = cuda::std::is_same_v<ValuesIn, NoValues>;
  static_assert(!kKeysOnly || sizeof...(Pads) == 1,
                "fairlap::DeviceBatchedTopK: MinKeys and MaxKeys take OutputPadding(key_pad).");
  static_assert(kKeysOnly || sizeof...(Pads) == 2,
                "fairlap::DeviceBatchedTopK: MinPairs and MaxPairs take "
                "OutputPadding(key_pad, value_pad).");

  if constexpr (sizeof...(Pads) != (kKeysOnly ? 1 : 2)) {
    return Tails<NoOutput, NoOutput>{};  // so that the assertion is the only error
  } else if constexpr (kKeysOnly) {
    return Tails{padded_output<KeysIn>(keys_out, cuda::std::get<0>(padding.pads)), NoOutput{}};
  } else {
    return Tails{padded_output<KeysIn>(keys_out, cuda::std::get<0>(padding.pads)),
                 padded_output<ValuesIn>(values_out, cuda::std::get<1>(padding.pads))};
  }
}

// `call_cub` makes the caller's call on CUB, with the key input that it is given.
template <class CallCub, class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes,
          class K, class Count, class Env>
cudaError_t dispatch(CallCub call_cub, bool is_size_query, KeysIn keys_in, KeysOut keys_out,
                     ValuesIn, ValuesOut values_out, Sizes sizes, K k, Count num_segments,
                     const Env& env) {
  if constexpr (!cuda::std::execution::__queryable_with<Env, get_output_padding_t>) {
    return call_cub(keys_in);
  } else {
    const auto tails = make_tails<KeysIn, KeysOut, ValuesIn>(keys_out, values_out,
                                                             env.query(get_output_padding_t{}));
    const cudaError_t status = call_cub(KeysWithTails{keys_in, tails});
    const auto segments = cub::detail::params::get_param(num_segments, 0);
    if (status != cudaSuccess || is_size_query || segments <= 0) return status;
    if (cuda::args::__highest_(sizes) > 0 || cuda::args::__highest_(k) <= 0) return cudaSuccess;

    const auto stream = cuda::__call_or(cuda::get_stream, cuda::stream_ref{cudaStream_t{}}, env);
    pad_only<<<static_cast<int>(segments), kPadOnlyThreads, 0, stream.get()>>>(tails, sizes, k);
    return cudaPeekAtLastError();
  }
}

}  // namespace fairlap::padding
