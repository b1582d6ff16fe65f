// cub::DeviceBatchedTopK, with an option to pad short segments' output in the same launch.
//
// For segment i, let requested = max(k[i], 0) and valid = min(requested, max(size[i], 0)). The
// selected items fill the output slots [0, valid), as in CUB.
//
// - With OutputPadding in the environment, the slots [valid, requested) get the pads. The caller
//   provides `requested` slots for every segment, however short.
// - Without it those slots are untouched, and the call is CUB's: the same kernel, launched alike.
//
// Nothing is written past `requested`. The arguments, requirements, limits and temporary storage
// are CUB's. So a negative size or k is clamped only if its static lower bound is negative, and a
// value outside its bounds is undefined. example.cu is a whole program.
//
// How it fuses. CUB's kernel builds one of two agents, and has every thread call its Process().
// The key input is wrapped in a type for which both agents are specialised: pad, then select as
// before. This rests on private names of CUB, and a CUB that renames them or adds an agent fails
// to compile here. The alternative is a `k` whose dereference pads. It needs no private name, but
// would go silently wrong if a thread stopped reading k, and pads twice when the output is sorted.
// Wrapping the output cannot work: CUB never dereferences an empty segment's.
#pragma once

#include <cub/version.cuh>

#if CUB_VERSION < 300600
#error "This header needs CCCL 3.6. Pass its include folder with -I, ahead of the toolkit's own."
#else
#include <cub/device/device_batched_topk.cuh>

#include "output_padding.cuh"
#include "padding/dispatch.cuh"
#endif

namespace fairlap {

// Each algorithm has CUB's two forms. The first takes temporary storage, and only reports its size
// when the pointer is null. The second allocates from the environment's memory resource.
struct DeviceBatchedTopK {
  // The property under the name that the proposal for CUB gives it.
  template <class... Pads>
  static constexpr fairlap::OutputPadding<Pads...> OutputPadding(Pads... pads) {
    return fairlap::OutputPadding<Pads...>(pads...);
  }

  template <class KeysIn, class KeysOut, class Sizes, class K, class Count,
            class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MaxKeys(void* d_temp_storage, size_t& temp_storage_bytes,
                                           KeysIn d_keys_in, KeysOut d_keys_out,
                                           Sizes segment_sizes, K k, Count num_segments,
                                           const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MaxKeys(d_temp_storage, temp_storage_bytes, keys_in,
                                             d_keys_out, segment_sizes, k, num_segments, env);
    };
    return padding::dispatch(call_cub, !d_temp_storage, d_keys_in, d_keys_out, padding::NoValues{},
                             padding::NoValues{}, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class Sizes, class K, class Count,
            class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MaxKeys(KeysIn d_keys_in, KeysOut d_keys_out,
                                           Sizes segment_sizes, K k, Count num_segments,
                                           const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MaxKeys(keys_in, d_keys_out, segment_sizes, k, num_segments,
                                             env);
    };
    return padding::dispatch(call_cub, false, d_keys_in, d_keys_out, padding::NoValues{},
                             padding::NoValues{}, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class Sizes, class K, class Count,
            class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MinKeys(void* d_temp_storage, size_t& temp_storage_bytes,
                                           KeysIn d_keys_in, KeysOut d_keys_out,
                                           Sizes segment_sizes, K k, Count num_segments,
                                           const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MinKeys(d_temp_storage, temp_storage_bytes, keys_in,
                                             d_keys_out, segment_sizes, k, num_segments, env);
    };
    return padding::dispatch(call_cub, !d_temp_storage, d_keys_in, d_keys_out, padding::NoValues{},
                             padding::NoValues{}, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class Sizes, class K, class Count,
            class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MinKeys(KeysIn d_keys_in, KeysOut d_keys_out,
                                           Sizes segment_sizes, K k, Count num_segments,
                                           const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MinKeys(keys_in, d_keys_out, segment_sizes, k, num_segments,
                                             env);
    };
    return padding::dispatch(call_cub, false, d_keys_in, d_keys_out, padding::NoValues{},
                             padding::NoValues{}, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K,
            class Count, class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MaxPairs(void* d_temp_storage, size_t& temp_storage_bytes,
                                            KeysIn d_keys_in, KeysOut d_keys_out,
                                            ValuesIn d_values_in, ValuesOut d_values_out,
                                            Sizes segment_sizes, K k, Count num_segments,
                                            const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MaxPairs(d_temp_storage, temp_storage_bytes, keys_in,
                                              d_keys_out, d_values_in, d_values_out, segment_sizes,
                                              k, num_segments, env);
    };
    return padding::dispatch(call_cub, !d_temp_storage, d_keys_in, d_keys_out, d_values_in,
                             d_values_out, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K,
            class Count, class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MaxPairs(KeysIn d_keys_in, KeysOut d_keys_out,
                                            ValuesIn d_values_in, ValuesOut d_values_out,
                                            Sizes segment_sizes, K k, Count num_segments,
                                            const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MaxPairs(keys_in, d_keys_out, d_values_in, d_values_out,
                                              segment_sizes, k, num_segments, env);
    };
    return padding::dispatch(call_cub, false, d_keys_in, d_keys_out, d_values_in, d_values_out,
                             segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K,
            class Count, class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MinPairs(void* d_temp_storage, size_t& temp_storage_bytes,
                                            KeysIn d_keys_in, KeysOut d_keys_out,
                                            ValuesIn d_values_in, ValuesOut d_values_out,
                                            Sizes segment_sizes, K k, Count num_segments,
                                            const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MinPairs(d_temp_storage, temp_storage_bytes, keys_in,
                                              d_keys_out, d_values_in, d_values_out, segment_sizes,
                                              k, num_segments, env);
    };
    return padding::dispatch(call_cub, !d_temp_storage, d_keys_in, d_keys_out, d_values_in,
                             d_values_out, segment_sizes, k, num_segments, env);
  }

  template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K,
            class Count, class Env = cuda::std::execution::env<>>
  [[nodiscard]] static cudaError_t MinPairs(KeysIn d_keys_in, KeysOut d_keys_out,
                                            ValuesIn d_values_in, ValuesOut d_values_out,
                                            Sizes segment_sizes, K k, Count num_segments,
                                            const Env& env = {}) {
    const auto call_cub = [&](auto keys_in) {
      return cub::DeviceBatchedTopK::MinPairs(keys_in, d_keys_out, d_values_in, d_values_out,
                                              segment_sizes, k, num_segments, env);
    };
    return padding::dispatch(call_cub, false, d_keys_in, d_keys_out, d_values_in, d_values_out,
                             segment_sizes, k, num_segments, env);
  }
};

}  // namespace fairlap
