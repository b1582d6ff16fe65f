// Writing the pads. A segment's tail is the output slots that k asks for and its size cannot fill.
#pragma once

#include <cub/detail/segmented_params.cuh>
#include <cuda/argument>
#include <cuda/std/cstdint>
#include <cuda/std/type_traits>
#include <cuda/std/utility>

namespace fairlap::padding {

template <class SegmentsOut, class Item>
struct PaddedOutput {
  SegmentsOut segments;
  Item pad;

  template <class Slot>
  __device__ void fill(int segment, Slot first, Slot end, Slot step) const {
    auto slots = segments[segment];
#pragma unroll 1  // unrolling would add registers and code to a kernel that may pad nothing
    for (Slot slot = first; slot < end; slot += step) slots[slot] = pad;
  }
};

template <>
struct PaddedOutput<void, void> {
  template <class Slot>
  __device__ void fill(int, Slot, Slot, Slot) const {}
};

using NoOutput = PaddedOutput<void, void>;

template <class KeysOut, class Key, class ValuesOut, class Value>
struct Tails {
  PaddedOutput<KeysOut, Key> keys;
  PaddedOutput<ValuesOut, Value> values;

  // For every thread of a grid that has the segments along x, and a segment's blocks along y.
  // The selection never writes to a tail, so the two need no ordering.
  template <class Sizes, class K>
  __device__ void fill(const Sizes& sizes, const K& k) const {
    using cub::detail::params::__get_and_clamp_param_to_nonnegative;
    using Slot = cuda::std::conditional_t<(+cuda::args::__traits<K>::highest <= INT32_MAX),
                                          cuda::std::uint32_t, cuda::std::uint64_t>;
    const int segment = blockIdx.x;
    const Slot size = __get_and_clamp_param_to_nonnegative(sizes, segment);
    const Slot requested = __get_and_clamp_param_to_nonnegative(k, segment);
    if (requested <= size) return;

    const Slot first = size + blockIdx.y * blockDim.x + threadIdx.x;
    const Slot step = gridDim.y * blockDim.x;
    keys.fill(segment, first, requested, step);
    values.fill(segment, first, requested, step);
  }
};

template <class KeysOut, class Key, class ValuesOut, class Value>
Tails(PaddedOutput<KeysOut, Key>, PaddedOutput<ValuesOut, Value>)
    -> Tails<KeysOut, Key, ValuesOut, Value>;

// For batches that the host knows to be empty, where CUB launches nothing.
constexpr int kPadOnlyThreads = 256;

template <class Tails, class Sizes, class K>
__global__ void __launch_bounds__(kPadOnlyThreads) pad_only(Tails tails, Sizes sizes, K k) {
  tails.fill(sizes, k);
}

}  // namespace fairlap::padding
