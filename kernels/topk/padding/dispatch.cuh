// What the eight entry points share: find the property, check it, and hand CUB its key input.
#pragma once

#include <cuda/stream>

#include "agents.cuh"
#include "pads.cuh"

namespace fairlap::padding {

// `call_cub` makes the caller's call on CUB, with the key input that it is given.
template <class CallCub, class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes,
          class K, class Count, class Env>
cudaError_t dispatch(CallCub call_cub, bool is_size_query, KeysIn keys_in, KeysOut keys_out,
                     ValuesIn, ValuesOut values_out, Sizes sizes, K k, Count num_segments,
                     const Env& env) {
  using cub::detail::params::__validate_uniform_or_per_segment_integral_param;
  // CUB explains bad sizes and k best.
  if constexpr (!cuda::std::execution::__queryable_with<Env, get_output_padding_t> ||
                !__validate_uniform_or_per_segment_integral_param<Sizes>::all_ok ||
                !__validate_uniform_or_per_segment_integral_param<K>::all_ok) {
    return call_cub(keys_in);
  } else {
    const auto tails = make_tails<KeysIn, KeysOut, ValuesIn>(keys_out, values_out,
                                                             env.query(get_output_padding_t{}));
    if (!tails) return cudaErrorInvalidValue;
    const cudaError_t status = call_cub(Padded{keys_in, *tails});
    const auto segments = cub::detail::params::get_param(num_segments, 0);
    if (status != cudaSuccess || is_size_query || segments <= 0) return status;
    if (cuda::args::__highest_(sizes) > 0 || cuda::args::__highest_(k) <= 0) return cudaSuccess;

    const auto stream = cuda::__call_or(cuda::get_stream, cuda::stream_ref{cudaStream_t{}}, env);
    pad_only<<<static_cast<int>(segments), kPadOnlyThreads, 0, stream.get()>>>(*tails, sizes, k);
    return cudaPeekAtLastError();
  }
}

}  // namespace fairlap::padding
