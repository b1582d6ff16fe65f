// The keys of a long row that pass a threshold, in shared memory.
#pragma once

#include "select.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

// Ranks under `limit` pass. Where a crowd shares that rank, up to k of the crowd are kept apart.
struct Threshold {
  uint32_t limit;
  bool keeps_ties;

  // Passes the keys through `bin`, which narrowing left with at most `most` unless it is one rank.
  __device__ Threshold(Bin bin, int most, uint32_t worst)
      : keeps_ties(bin.through() > most || bin.high() == worst) {
    limit = bin.high() + !keeps_ties;
  }
};

template <class Shape>
struct Candidates {
  static constexpr int kThreads = Shape::kThreads, kCapacity = Shape::kKeys;
  static_assert(kCapacity >= kMaxK);

  alignas(Run<uint32_t>) uint32_t ranks[kCapacity];
  int columns[kCapacity];
  int tie_columns[kMaxK];
  int passed, tied;  // these go on counting when the lists are full

  // A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x == 0) passed = tied = 0;
  }

  // Reads the columns [begin, end) once. A barrier must follow.
  template <class Row>
  __device__ __forceinline__ void filter(const Row& row, int begin, int end, Threshold threshold) {
    const auto passes = row.order.better_than(threshold.limit);
    const uint32_t tie = row.order.key(threshold.limit);
    bool wants_ties = threshold.keeps_ties;
#pragma unroll 1
    for (int first = begin; first < end; first += Shape::kKeys) {
      Tile<Shape> tile;
      row.load(tile, first, end);
      const unsigned mask = tile.where(passes);
      int slot = reserve(passed, __popc(mask));
      // Few keys pass, and they are in L1. Loading those again beats a store for every register.
      for_each_bit(slot + __popc(mask) <= kCapacity ? mask : 0, [&](int item) {
        const int column = first + tile.position(item);
        columns[slot] = column;
        ranks[slot++] = row.order.rank(__ldg(row.keys + column));
      });
      if (!wants_ties) continue;
      const unsigned ties = tile.where([&](uint32_t key) { return key == tie; }) & tile.keys();
      slot = reserve(tied, __popc(ties));
      for_each_bit(slot < row.window.k ? ties : 0, [&](int item) {
        if (slot < row.window.k) tie_columns[slot++] = first + tile.position(item);
      });
      wants_ties = !__any_sync(kAllLanes, slot >= row.window.k);
    }
  }

  // Appends these lists to another block's, which may still be filtering.
  __device__ __forceinline__ void send(Candidates& to, int k) const {
    move_share(passed, to.passed, kCapacity, [&](int from, int slot) {
      to.ranks[slot] = ranks[from];
      to.columns[slot] = columns[from];
    });
    move_share(min(tied, k), to.tied, k,
               [&](int from, int slot) { to.tie_columns[slot] = tie_columns[from]; });
  }

  // Adds as many ties as it takes to make k. Returns how many candidates there are, or 0 if the
  // threshold let through too few or too many.
  __device__ __forceinline__ int complete(Threshold threshold, int k) {
    const int count = passed;
    if (k <= count && count <= kCapacity) return count;
    const bool is_short = count < k && count + tied >= k;
#pragma unroll 1
    for (int slot = count + threadIdx.x; is_short && slot < k; slot += kThreads) {
      ranks[slot] = threshold.limit;
      columns[slot] = tie_columns[slot - count];
    }
    __syncthreads();
    return is_short ? k : 0;
  }

 private:
  // Each warp reserves room for its share of `count` entries, and moves what there is room for.
  template <class Move>
  __device__ __forceinline__ static void move_share(int count, int& taken, int room, Move move) {
    constexpr unsigned kWarps = kThreads / kWarpSize;
    const int share = (count + kWarps - 1) / kWarps;
    const int first = threadIdx.x / kWarpSize * share, own = min(share, count - first);
    if (own <= 0) return;
    int slot = 0;
    if (lane_rank() == 0) slot = atomicAdd(&taken, own);
    slot = __shfl_sync(kAllLanes, slot, 0);
#pragma unroll 1
    for (int i = lane_rank(); i < min(own, room - max(slot, first)); i += kWarpSize)
      move(first + i, slot + i);
  }
};

}  // namespace fairlap::topk::native
