// The keys of a long row that pass a threshold, in shared memory.
#pragma once

#include "select.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

constexpr int kMaxK = 2048;  // mirrored by harness/fairlap/topk/native.py

// Ranks under `limit` pass. Where a crowd shares that rank, up to k of the crowd are kept apart.
struct Threshold {
  uint32_t limit;
  bool keeps_ties;

  // Passes the keys through `bin`, which narrowing left with at most `most` unless it is one rank.
  __device__ Threshold(Bin bin, int most)
      : keeps_ties(bin.through() > most || bin.high() == UINT32_MAX) {
    limit = bin.high() + !keeps_ties;
  }
};

template <class Shape>
struct Candidates {
  static constexpr int kThreads = Shape::kThreads, kCapacity = Shape::kKeys;
  static_assert(kCapacity >= kMaxK);

  uint32_t ranks[kCapacity];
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
    bool wants_ties = threshold.keeps_ties;
#pragma unroll 1
    for (int first = begin; first < end; first += Shape::kKeys) {
      Tile<Shape> tile;
      tile.load_row(row.order, row.keys + first, end - first);
      const unsigned mask = tile.where([&](uint32_t rank) { return rank < threshold.limit; });
      int slot = reserve(passed, __popc(mask));
      const unsigned stored = slot + __popc(mask) <= kCapacity ? mask : 0;
#pragma unroll
      for (int item = 0; item < Shape::kItems; ++item) {
        if (stored >> item & 1) {
          ranks[slot] = tile.ranks[item];
          columns[slot++] = first + tile.position(item);
        }
      }
      if (!wants_ties) continue;
      unsigned ties = tile.where([&](uint32_t rank) { return rank == threshold.limit; });
      for (slot = reserve(tied, __popc(ties)); ties && slot < row.window.k; ties &= ties - 1) {
        tie_columns[slot++] = first + tile.position(__ffs(ties) - 1);
      }
      wants_ties = !__any_sync(kAllLanes, slot >= row.window.k);
    }
  }

  // Joins the lists of `blocks` blocks into this one's, with as many ties as it takes to make k.
  // Returns how many there are, or 0 if the threshold let through too few or too many.
  template <class ListOf>
  __device__ __forceinline__ int join(int blocks, ListOf list_of, Threshold threshold, int k) {
    const bool speaks = lane_rank() < blocks;
    const Candidates& theirs = list_of(speaks ? lane_rank() : 0);
    const int their_passed = speaks ? theirs.passed : 0, their_tied = speaks ? theirs.tied : 0;
    const Shares passing(their_passed);
    if (passing.total > kCapacity) return 0;
    if (blocks > 1) {
      passing.for_each(passed, passing.total, [&](int slot, int block, int place) {
        ranks[slot] = list_of(block).ranks[place];
        columns[slot] = list_of(block).columns[place];
      });
    }
    if (passing.total >= k) return passing.total;

    const Shares ties(min(their_tied, k));
    if (passing.total + ties.total < k) return 0;
    ties.for_each(0, k - passing.total, [&](int slot, int block, int place) {
      ranks[passing.total + slot] = threshold.limit;
      columns[passing.total + slot] = list_of(block).tie_columns[place];
    });
    return k;
  }

 private:
  // The blocks' lists laid end to end. Lane b gives the length of block b's.
  struct Shares {
    int ends[kMostBlocksPerRow - 1];
    int total;

    __device__ explicit Shares(int length) {
      const int end = inclusive_warp_sum(length);
#pragma unroll
      for (int b = 0; b < kMostBlocksPerRow - 1; ++b) ends[b] = __shfl_sync(kAllLanes, end, b);
      total = __shfl_sync(kAllLanes, end, kWarpSize - 1);
    }

    template <class Visit>
    __device__ __forceinline__ void for_each(int begin, int end, Visit visit) const {
#pragma unroll 1
      for (int slot = begin + threadIdx.x; slot < end; slot += kThreads) {
        int block = 0, start = 0;
#pragma unroll
        for (int b = 0; b < kMostBlocksPerRow - 1; ++b) {
          if (ends[b] <= slot) block = b + 1, start = ends[b];
        }
        visit(slot, block, slot - start);
      }
    }
  };
};

}  // namespace fairlap::topk::native
