// One row of a Problem: where its keys are, and how its output is written.
#pragma once

#include "../problem.h"
#include "order.cuh"
#include "tile.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

// A row's values are gathered from a tensor, or else they are its indices.
template <class KeyOrder, class ValueOut, bool kGathers, bool kIsTransform>
struct Row {
  using Bits = typename KeyOrder::Bits;
  static constexpr int kLineKeys = kLineBytes / sizeof(Bits);
  static constexpr bool kWritesKeys = !kIsTransform;
  static constexpr bool kHasPages = kIsTransform && kGathers;

  const Problem& p;
  const unsigned index;
  const KeyOrder order;
  const Window window;
  const Bits* const keys;

  __device__ Row(const Problem& p, unsigned index)
      : p(p),
        index(index),
        order(p.largest),
        window(p.window<kIsTransform, kHasPages>(index)),
        keys(p.keys.row<const Bits>(index) + window.start) {}

  // Memory would idle until the row's length arrives.
  __device__ static void prefetch_start(const Problem& p, unsigned index, int first, int lines) {
    const unsigned column = (first + threadIdx.x) * kLineKeys;
    if (threadIdx.x < lines && column < p.lengths.limit)
      prefetch(p.keys.row<const Bits>(index) + column);
  }

  __device__ bool needs_selection() const { return 0 < window.k && window.k < window.length; }

  __device__ Bits worst_key() const { return order.key(order.kWorst); }

  __device__ bool is_aligned() const {
    return reinterpret_cast<uintptr_t>(keys) % sizeof(Run<Bits>) == 0;
  }

  // The columns from `first`, a multiple of a run, up to `end`. A last run is read whole, if the
  // tensor's row has that much.
  template <class Shape>
  __device__ __forceinline__ void load(Tile<Shape>& tile, int first, int end) const {
    const int stop = min(end + kRun - 1, first + Shape::kKeys) & -kRun;
    const Bits* own = keys + first + tile.position(0);
    __builtin_assume(__isGlobal(own));
    tile.load(end - first, is_aligned() && stop <= p.lengths.limit - window.start, worst_key(),
              [&](int run) { return own + run * tile.kKeysPerRound; });
  }

  // A row that needs no selection is a copy and a fill.
  template <int kThreads>
  __device__ __forceinline__ void copy() const {
    const int count = min(window.k, window.length);
    const auto same = [](int number) { return number; };
    fill<kThreads>(count);
    write<kThreads>(count, same, [&](int column) { return __ldg(keys + column); }, same);
  }

  // `source_of` names a slot's key, for `key_of` and `column_of`.
  template <int kThreads, class SourceOf, class KeyOf, class ColumnOf>
  __device__ __forceinline__ void write(int count, SourceOf source_of, KeyOf key_of,
                                        ColumnOf column_of) const {
    const ValueOut* values = p.values.row<const ValueOut>(window.value_row) + window.value_start;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kStoresInFlight * kThreads) {
      Bits key[kStoresInFlight];
      ValueOut value[kStoresInFlight];
      int32_t shifted[kStoresInFlight];
#pragma unroll
      for (int i = 0; i < kStoresInFlight; ++i) {
        const int source = source_of(min(first + i * kThreads, count - 1));
        shifted[i] = window.shifted(column_of(source));
        if constexpr (kWritesKeys) key[i] = key_of(source);
        const int entry = shifted[i] >> (kHasPages ? p.transform.page_bits : 0);
        value[i] = kGathers ? __ldg(values + entry) : static_cast<ValueOut>(entry);
      }
      Bits* keys_out = p.keys_out.row<Bits>(index) + first;
      ValueOut* values_out = p.values_out.row<ValueOut>(index) + first;
#pragma unroll
      for (int i = 0; i < kStoresInFlight; ++i) {
        if constexpr (kHasPages) value[i] = p.transform.place_in(value[i], shifted[i]);
        if (kWritesKeys && first + i * kThreads < count) keys_out[i * kThreads] = key[i];
        if (has_values() && first + i * kThreads < count) values_out[i * kThreads] = value[i];
      }
      if (!has_raw_indices()) continue;
#pragma unroll
      for (int i = 0; i < kStoresInFlight; ++i) {
        if (first + i * kThreads < count) raw_indices()[first + i * kThreads] = shifted[i];
      }
    }
  }

 private:
  __device__ bool has_values() const { return kIsTransform || p.values_out.item_bytes; }
  __device__ bool has_raw_indices() const {
    return kHasPages && p.transform.indices_out.item_bytes;
  }
  __device__ int32_t* raw_indices() const { return p.transform.indices_out.row<int32_t>(index); }

  template <int kThreads>
  __device__ __forceinline__ void fill(int first) const {
    Bits* keys_out = p.keys_out.row<Bits>(index);
    ValueOut* values_out = p.values_out.row<ValueOut>(index);
#pragma unroll 1
    for (int slot = first + threadIdx.x; slot < (p.padded ? window.k : 0); slot += kThreads) {
      if (kWritesKeys) keys_out[slot] = static_cast<Bits>(p.key_pad);
      if (has_values()) values_out[slot] = static_cast<ValueOut>(p.value_pad);
      if (has_raw_indices()) raw_indices()[slot] = static_cast<int32_t>(p.value_pad);
    }
  }
};

}  // namespace fairlap::topk::native
