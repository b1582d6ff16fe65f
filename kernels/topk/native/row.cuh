// One row of a Problem: where its keys are, and how its output is written.
#pragma once

#include <type_traits>

#include "../problem.h"
#include "tile.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

constexpr int kLineBytes = 128;

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The value type of a call whose values are the columns.
struct Columns {};

template <class KeyBits, class Value>
struct Row {
  using Bits = KeyBits;
  static constexpr bool kGathers = !std::is_same_v<Value, Columns>;
  using ValueOut = std::conditional_t<kGathers, Value, int32_t>;

  const Problem& p;
  const int index;
  const Order<Bits> order;
  const Window window;
  const Bits* const keys;

  __device__ Row(const Problem& p, int index)
      : p(p),
        index(index),
        order(p.largest),
        window(p.window(index)),
        keys(p.keys.row<const Bits>(index) + window.start) {}

  // Memory would idle until the row's length arrives.
  __device__ static void prefetch_start(const Problem& p, int index, int lines) {
    if (threadIdx.x < lines) {
      prefetch(p.keys.row<const Bits>(index) + threadIdx.x * (kLineBytes / sizeof(Bits)));
    }
  }

  __device__ bool needs_selection() const { return 0 < window.k && window.k < window.length; }

  // A row that needs no selection is a copy and a fill.
  __device__ __forceinline__ void copy(int first, int step) const {
    write(
        first, step, [](int slot) { return slot; },
        [&](int column) { return __ldg(keys + column); }, [](int column) { return column; });
  }

  // The thread writes the slots from `first`, `step` apart. `source_of` names a slot's key, for
  // `key_of` and `column_of`.
  template <class SourceOf, class KeyOf, class ColumnOf>
  __device__ __forceinline__ void write(int first, int step, SourceOf source_of, KeyOf key_of,
                                        ColumnOf column_of) const {
    const int valid = min(window.k, window.length), end = p.padded ? window.k : valid;
    const bool has_keys = p.keys_out.item_bytes, has_values = p.values_out.item_bytes;
    Bits* keys_out = p.keys_out.row<Bits>(index);
    ValueOut* values_out = p.values_out.row<ValueOut>(index);
    const ValueOut* values = p.values.row<const ValueOut>(window.value_row) + window.start;
#pragma unroll 1
    for (; first < end; first += kStoresInFlight * step) {
      Bits key[kStoresInFlight];
      ValueOut value[kStoresInFlight];
#pragma unroll
      for (int i = 0; i < kStoresInFlight; ++i) {
        const bool is_valid = first + i * step < valid;
        const int source = is_valid ? source_of(first + i * step) : 0;
        key[i] = is_valid && has_keys ? key_of(source) : static_cast<Bits>(p.key_pad);
        value[i] = static_cast<ValueOut>(p.value_pad);
        if (is_valid) {
          const int column = column_of(source);
          value[i] =
              kGathers ? __ldg(values + column) : static_cast<ValueOut>(window.shifted(column));
        }
      }
#pragma unroll
      for (int i = 0; i < kStoresInFlight; ++i) {
        const int slot = first + i * step;
        if (slot < end && has_keys) keys_out[slot] = key[i];
        if (slot < end && has_values) values_out[slot] = value[i];
      }
    }
  }
};

}  // namespace fairlap::topk::native
