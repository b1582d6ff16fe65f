// One row of a Problem: how its keys are read, and how its output is written.
#pragma once

#include "arguments.cuh"
#include "order.cuh"
#include "stage.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

// Some of the output slots that get a key.
struct SlotRange {
  int first, count;
};

// A row's values are gathered from a tensor, or else they are its indices.
template <class KeyOrder, class ValueOut, bool Gathers, bool IsTransform>
struct Row {
  using Order = KeyOrder;
  using Bits = typename Order::Bits;
  static constexpr int kLineKeys = kLineBytes / sizeof(Bits);
  static constexpr bool kGathers = Gathers, kIsTransform = IsTransform;
  static constexpr bool kHasPages = kIsTransform && kGathers;

  const Problem& p;
  const unsigned index;
  const Order order;
  const Window window;
  const Bits* const keys;
  const Span<Bits> span;

  // Starts the loads of the row's length and the like. `cut` waits for them.
  __device__ static Window request(const Problem& p, unsigned index) {
    return p.requested<kIsTransform, kHasPages>(index);
  }

  // The same for a whole block, which calls `receive` when it has nothing else to do. threadIdx.y
  // is 0, but if ptxas knew that all threads load one address, it would wait right here.
  __device__ static Window request_early(const Problem& p, unsigned index) {
    return request(p, index + threadIdx.y);
  }
  __device__ static Row receive(const Problem& p, unsigned index, Window requested) {
    Window window = cut(p, index, requested).window;
    // The shuffles tell the compiler that the warp agrees.
    const auto agree = [](int32_t& field) { field = __shfl_sync(kAllLanes, field, 0); };
    agree(window.length);
    agree(kIsTransform ? window.start : window.k);
    if (kHasPages) agree(window.value_row), agree(window.value_start);
    return {p, index, window};
  }

  __device__ static Row cut(const Problem& p, unsigned index, Window requested) {
    return {p, index, p.cut<kIsTransform, kHasPages>(index, requested)};
  }

  // From a window that has been cut. What all rows have in common stays a constant.
  __device__ static Row of(const Problem& p, unsigned index, Window window) {
    if (kIsTransform) window.k = p.k.limit;
    if (!kIsTransform) window = {0, window.length, window.k, 0, int32_t(index), 0};
    return {p, index, window};
  }

  __device__ Row(const Problem& p, unsigned index, Window window)
      : p(p),
        index(index),
        order(kIsTransform || p.largest),
        window(window),
        keys(p.keys.row<const Bits>(index) + window.start),
        span(Span<Bits>::of(keys, window.length)) {}

  // The row at its full width. Memory would idle until its length arrives, so some keys are read
  // speculatively from this. That is only possible where windows start at column 0.
  __device__ static Span<Bits> widest_span(const Problem& p, unsigned index) {
    return Span<Bits>::of(p.keys.row<const Bits>(index), p.lengths.limit);
  }

  __device__ int selected() const { return min(window.k, window.length); }
  __device__ SlotRange all_slots() const { return {0, selected()}; }
  __device__ bool is_sorted() const { return !kIsTransform && p.sorted; }
  __device__ bool prefers_larger_index() const { return p.tie_break == TieBreak::kLargerIndex; }
  __device__ bool is_a_copy() const {
    return selected() == 0 || (window.length <= window.k && !is_sorted());
  }

  // By a block.
  __device__ __forceinline__ void copy(int warp) const {
    pad(threadIdx.x, blockDim.x);
    write(warp, blockDim.x, all_slots(), [&](int column) { return entry_at(column); });
  }

  __device__ Entry entry_at(int column) const {
    return {kIsTransform ? 0 : order.rank(__ldg(keys + column)), column};
  }

  // The column's value, or its entry in the page table.
  __device__ const ValueOut* value_at(int column) const {
    const ValueOut* values = p.values.row<const ValueOut>(window.value_row) + window.value_start;
    return values + (window.shifted(column) >> (kHasPages ? p.transform.page_bits : 0));
  }

  // A block writes `entry_for(i)` to the ith slot of `range`.
  template <class EntryFor>
  __device__ __forceinline__ void write(int warp, int threads, SlotRange range,
                                        EntryFor entry_for) const {
    constexpr int kBatch = tuning::kStoresInFlight;
    const int count = range.count;
#pragma unroll 1
    for (int start = warp * kBatch * kWarpSize; start < count; start += kBatch * threads) {
      const int first = start + lane_rank();
      Output outputs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        outputs[i] = output_of(entry_for(min(first + i * kWarpSize, count - 1)));
      }
      const Slots slots = slots_from(range.first + first);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        store(slots, i * kWarpSize, outputs[i], i * kWarpSize < count - first);
      }
    }
  }

  __device__ void write_one(int slot, Entry entry) const {
    store(slots_from(slot), 0, output_of(entry));
  }

  __device__ __forceinline__ void pad(int thread, int threads) const {
    const Output pads{static_cast<Bits>(p.key_pad), static_cast<ValueOut>(p.value_pad),
                      static_cast<int32_t>(p.value_pad)};
    const Slots slots = slots_from(window.length);
#pragma unroll 1
    for (int i = thread; i < (p.padded ? window.k - window.length : 0); i += threads) {
      store(slots, i, pads);
    }
  }

 private:
  struct Output {
    Bits key;
    ValueOut value;
    int32_t raw_index;
  };

  struct Slots {
    Bits* keys;
    ValueOut* values;
    int32_t* raw_indices;
  };

  __device__ __forceinline__ Output output_of(Entry entry) const {
    const int32_t shifted = window.shifted(entry.column);
    Output output{order.key(entry.rank), static_cast<ValueOut>(shifted), shifted};
    if constexpr (kGathers) output.value = __ldg(value_at(entry.column));
    if constexpr (kHasPages) output.value = p.transform.place_in(output.value, shifted);
    return output;
  }

  __device__ Slots slots_from(unsigned slot) const {
    return {p.keys_out.row<Bits>(index) + slot, p.values_out.row<ValueOut>(index) + slot,
            p.transform.indices_out.row<int32_t>(index) + slot};
  }

  __device__ __forceinline__ void store(Slots slots, int i, Output output,
                                        bool exists = true) const {
    if (exists & !kIsTransform) slots.keys[i] = output.key;
    if (exists & (kIsTransform || p.values_out.data)) slots.values[i] = output.value;
    if (exists & (kHasPages && p.transform.indices_out.data))
      slots.raw_indices[i] = output.raw_index;
  }
};

}  // namespace fairlap::topk::native
