// One block's share of a long row, which streams through two stages in shared memory. It is never
// empty.
#pragma once

#include "block.cuh"

namespace fairlap::topk::native {

constexpr int kStages = 2;

// A thread takes `kStepBytes` at each step.
template <class Row, int kStepBytes>
class Share {
  using Bits = typename Row::Bits;
  using Order = typename Row::Order;
  using KeyStage = Stage<Bits, kStepBytes / sizeof(Bits)>;

 public:
  __device__ Share(const Row& row, Block& block, int first, int size)
      : row(row),
        block(block),
        first(first),
        span{row.span.origin, max(first, row.span.begin), min(first + size, row.span.end)} {}

  // Each of the sweeps below must follow a `start`, which fills the stages.
  __device__ __forceinline__ void start(bool backwards = false) {
    step_keys = block.threads() * KeyStage::kItems;
    step_start = first;
    if (backwards) {
      step_start += (span.end - first - 1) / step_keys * step_keys;
      step_keys = -step_keys;
    }
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage)
      copy(stage_at(stage), step_start + stage * step_keys);
  }

  // For any sweep but the first. Without the shuffles, ptxas would keep what the first one worked
  // out from the span in case of another, and spill.
  __device__ __forceinline__ void restart(bool backwards = false) {
    span.begin = __shfl_sync(kAllLanes, span.begin, 0);
    span.end = __shfl_sync(kAllLanes, span.end, 0);
    start(backwards);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_rank(Visit visit) {
    sweep([&](KeyStage stage, uint32_t keys, int) {
      if (!keys) return true;
      const auto words = stage.read();
#pragma unroll
      for (int item = 0; item < KeyStage::kItems; ++item) {
        visit(keys >> item & 1 ? row.order.rank(words.of, item) : Order::kWorst);
      }
      return true;
    });
  }

  // Lists the ranks under `limit` in column order, and returns their number. It gives up once they
  // overflow the list. `announce` gets the number too, as soon as it is known.
  template <class Announce>
  __device__ __forceinline__ int list_under(uint32_t limit, Announce announce) {
    const auto passing = row.order.template mask_of_ranks_under<KeyStage::kItems>(limit);
    int count = 0;
    uint32_t best = Order::kWorst;
    sweep([&](KeyStage stage, uint32_t keys, int column) {
      const auto words = stage.read();
      const uint32_t mask = passing(words.of) & keys;
      const int own = __popc(mask);
      Entry* slot = block.entries() + count + block.scan.exclusive_sum(own) + own;
      count += block.scan.total();
      if (count > block.capacity() || !has_step(step_start + step_keys)) announce(count);
      if (count > block.capacity()) return false;

      const auto list = [&](int item, uint32_t rank) {
        *--slot = {rank, column + item};
        best = min(best, rank);
      };
      // Few keys pass as a rule, and then looking them up beats a predicated store for each item.
      if (__any_sync(kAllLanes, own > KeyStage::kItems / tuning::kItemsPerLookup)) {
#pragma unroll
        for (int item = KeyStage::kItems - 1; item >= 0; --item) {
          if (mask >> item & 1) list(item, row.order.rank(words.of, item));
        }
        return true;
      }
      for_each_bit(mask, [&](int item) { list(item, row.order.rank(stage.own_key(item))); });
      return true;
    });
    best = __reduce_min_sync(kAllLanes, best);
    if (lane_rank() == 0) atomicMin(&block.best_candidate(), best);
    return count;
  }

  // Lists up to `most` keys of one rank, in the order of the sweep. Returns their number.
  __device__ __forceinline__ int list_ties(uint32_t rank, int most, int* columns) {
    const auto tied = row.order.template mask_of_rank<KeyStage::kItems>(rank);
    const bool backwards = step_keys < 0;
    int count = 0;
    sweep([&](KeyStage stage, uint32_t keys, int column) {
      uint32_t mask = tied(stage.read().of) & keys;
      const int before = block.scan.exclusive_sum(__popc(mask)), total = block.scan.total();
#pragma unroll 1
      for (int slot = count + (backwards ? total - before - __popc(mask) : before);
           mask && slot < most; ++slot) {
        const int item = highest_bit(backwards ? mask : mask & -mask);
        mask ^= 1u << item;
        columns[slot] = column + item;
      }
      count += total;
      return count < most;
    });
    return min(count, most);
  }

 private:
  __device__ KeyStage stage_at(int number) const {
    return {block.stages() + number * block.threads() * kStepBytes};
  }

  __device__ bool has_step(int position) const { return first <= position && position < span.end; }

  __device__ __forceinline__ void copy(KeyStage stage, int position) const {
    if (has_step(position))
      stage.copy(block.warp(), span, position + block.warp() * KeyStage::kStretch);
    __pipeline_commit();
  }

  // Calls `visit(stage, mask of the thread's keys, column of its first)` until that returns false.
  template <class Visit>
  __device__ __forceinline__ void sweep(Visit visit) {
#pragma unroll 1
    for (int number = 0; has_step(step_start); step_start += step_keys, number ^= 1) {
      wait_for_copies<kStages - 1>();
      const int own = step_start + threadIdx.x * KeyStage::kItems;
      const uint32_t keys = span.keys_from(own) & UINT32_MAX >> (32 - KeyStage::kItems);
      if (!visit(stage_at(number), keys, opaque(own - row.span.begin))) break;
      __syncwarp();
      copy(stage_at(number), step_start + kStages * step_keys);
    }
    abandon_copies();
  }

  const Row& row;
  Block& block;
  const int first;  // the position of the first step
  Span<Bits> span;
  int step_start, step_keys;
};

}  // namespace fairlap::topk::native
