// Radix selection by one team. It counts keys and never buffers a bin, so no crowd can overflow it.
#pragma once

#include <cstddef>

#include "tile.cuh"

namespace fairlap::topk::native {

constexpr int kMaxK = 2048;  // mirrored by harness/fairlap/topk/native.py

// The 2^bits ranks from `low`.
struct alignas(16) Bin {
  uint32_t low;
  int bits;
  int before;  // keys with a better rank
  int count;   // keys within it

  __device__ uint32_t high() const { return low + ((1u << bits) - 1); }
  __device__ int through() const { return before + count; }
};

// In shared memory.
template <class Shape>
struct Selector {
  static constexpr int kThreads = Shape::kThreads, kWarps = kThreads / kWarpSize;
  static constexpr int kDigits = 1 << Shape::kDigitBits, kOwnDigits = kDigits / kThreads;

  struct alignas(16) OwnCounts {
    int of[kOwnDigits];
  };
  static_assert(sizeof(OwnCounts) == kOwnDigits * sizeof(int), "the counts must be one array");
  static_assert(2 * kDigits >= (Shape::kKeys < kMaxK ? Shape::kKeys : kMaxK), "room for `chosen`");
  union {
    OwnCounts counts[kThreads];    // zero between passes
    uint16_t chosen[2 * kDigits];  // positions in the tile, once `choose` has run
  };
  int outside;  // follows `counts`, and takes the ranks that are in none of them
  Bin found;
  int warp_totals[kWarps];
  int ties_seen, slots_taken;

  // A barrier must follow.
  __device__ void clear() {
    counts[threadIdx.x] = {};
    if (threadIdx.x == 0) ties_seen = slots_taken = 0;
  }

  // Finds the bin of the `wanted`th best rank, digit by digit. It stops when the keys through the
  // bin are at most `slack` too many, or the bin is one rank. `for_each` visits the thread's ranks.
  template <class ForEach>
  __device__ __forceinline__ Bin narrow(int rank_bits, int wanted, int slack, ForEach for_each) {
    static_assert(offsetof(Selector, outside) == kDigits * sizeof(int));
    Bin bin{0, rank_bits, 0, 0};
    do {
      const int shift = max(bin.bits - Shape::kDigitBits, 0);
      // A rank outside the bin counts one past its last digit. That is cheaper than a branch.
      const uint32_t past_the_bin = bin.bits < 32 ? 1u << bin.bits : UINT32_MAX;
      for_each([&](int, uint32_t rank) {
        atomicAdd(reinterpret_cast<int*>(this) + (min(rank - bin.low, past_the_bin) >> shift), 1);
      });
      sync_team<Shape>();

      const OwnCounts own = counts[threadIdx.x];
      counts[threadIdx.x] = {};
      int total = 0;
      for (const int count : own.of) total += count;
      int before = bin.before + exclusive_team_sum(total);
      if (before < wanted && wanted <= before + total) {
        int digit = 0, count = own.of[0];
#pragma unroll
        for (int next = 1; next < kOwnDigits; ++next) {
          if (before + count < wanted) before += count, count = own.of[next], digit = next;
        }
        found = {bin.low + ((threadIdx.x * kOwnDigits + digit) << shift), shift, before, count};
      }
      sync_team<Shape>();
      bin = found;
    } while (bin.bits > 0 && bin.through() > wanted + slack);
    return bin;
  }

  // Lists the k best in `chosen`. `bin` is what `narrow` found for k, with no slack.
  __device__ __forceinline__ void choose(const Tile<Shape>& tile, Bin bin, int k) {
    unsigned mask = tile.where([high = bin.high()](uint32_t rank) { return rank <= high; });
    // Only here can the bin hold fillers, which have the worst rank.
    if (bin.through() > k) {
      mask &= tile.keys();
      unsigned ties = mask & tile.where([&](uint32_t rank) { return rank == bin.low; });
      const int allowed = k - bin.before - reserve(ties_seen, __popc(ties));
      if (allowed >= __popc(ties)) ties = 0;
#pragma unroll 1
      for (int kept = 0; ties && kept < allowed; ++kept) ties &= ties - 1;
      mask ^= ties;
    }
    const int count = __popc(mask);
    uint16_t* slot =
        chosen + (kWarps > 1 ? reserve(slots_taken, count) : inclusive_warp_sum(count) - count);
    for_each_bit(mask, [&](int item) { *slot++ = tile.position(item); });
    sync_team<Shape>();
  }

 private:
  __device__ __forceinline__ int exclusive_team_sum(int value) {
    int sum = inclusive_warp_sum(value);
    if constexpr (kWarps > 1) {
      const int warp = threadIdx.x / kWarpSize;
      if (lane_rank() == kWarpSize - 1) warp_totals[warp] = sum;
      __syncthreads();
      sum += __reduce_add_sync(kAllLanes, lane_rank() < warp ? warp_totals[lane_rank()] : 0);
    }
    return sum - value;
  }
};

}  // namespace fairlap::topk::native
