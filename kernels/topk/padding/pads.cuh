// From the property's pads to items of the outputs' types, on the host.
#pragma once

#include <cmath>
#include <cub/util_type.cuh>
#include <cuda/std/optional>
#include <cuda/type_traits>

#include "../output_padding.cuh"
#include "tails.cuh"

namespace fairlap::padding {

// A float may be rounded, but not to zero or infinity.
template <class Item, class Pad>
bool holds(Item item, Pad pad) {
  if constexpr (cuda::std::is_integral_v<Item> && cuda::std::is_integral_v<Pad>) {
    return static_cast<Pad>(item) == pad && (item > 0) == (pad > 0);
  } else if constexpr (cuda::is_floating_point_v<Item> && cuda::std::is_arithmetic_v<Pad>) {
    const double held = static_cast<double>(item), asked = static_cast<double>(pad);
    return std::isinf(held) == std::isinf(asked) && (held == 0) == (asked == 0);
  } else {
    return true;
  }
}

// An output that is no pointer may transform or discard, so its pad has the type of the input.
template <class SegmentsIn, class SegmentsOut, class Pad>
auto padded_output(SegmentsOut segments, Pad pad) {
  using cub::detail::it_value_t;
  using Slots = it_value_t<SegmentsOut>;
  using Item =
      cuda::std::conditional_t<cuda::std::is_pointer_v<Slots>, cuda::std::remove_pointer_t<Slots>,
                               it_value_t<it_value_t<SegmentsIn>>>;
  static_assert(cuda::std::is_constructible_v<Item, Pad> &&
                    !(cuda::std::is_integral_v<Item> && cuda::is_floating_point_v<Pad>),
                "fairlap::OutputPadding: a pad must convert to the type that it pads, and an "
                "integer output needs an integer pad.");
  return PaddedOutput<SegmentsOut, Item>{segments, static_cast<Item>(pad)};
}

// The types of the values, for the Keys algorithms.
struct NoValues {};

// Empty where an output cannot hold its pad.
template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class... Pads>
auto make_tails(KeysOut keys_out, ValuesOut values_out, const OutputPadding<Pads...>& padding) {
  constexpr bool kKeysOnly = cuda::std::is_same_v<ValuesIn, NoValues>;
  static_assert(!kKeysOnly || sizeof...(Pads) == 1,
                "fairlap::DeviceBatchedTopK: MinKeys and MaxKeys take OutputPadding(key_pad).");
  static_assert(kKeysOnly || sizeof...(Pads) == 2,
                "fairlap::DeviceBatchedTopK: MinPairs and MaxPairs take "
                "OutputPadding(key_pad, value_pad).");

  const auto only_if = [](bool fits, auto tails) {
    return fits ? cuda::std::make_optional(tails) : cuda::std::nullopt;
  };
  if constexpr (sizeof...(Pads) != (kKeysOnly ? 1 : 2)) {
    return only_if(false,
                   Tails<void, void, void, void>{});  // so that the assertion is the only error
  } else {
    const auto key_pad = cuda::std::get<0>(padding.pads);
    const auto keys = padded_output<KeysIn>(keys_out, key_pad);
    if constexpr (kKeysOnly) {
      return only_if(holds(keys.pad, key_pad), Tails{keys, NoOutput{}});
    } else {
      const auto value_pad = cuda::std::get<1>(padding.pads);
      const auto values = padded_output<ValuesIn>(values_out, value_pad);
      return only_if(holds(keys.pad, key_pad) && holds(values.pad, value_pad), Tails{keys, values});
    }
  }
}

}  // namespace fairlap::padding
