// Keys as ranks, held in a team's registers.
#pragma once

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

namespace fairlap::topk::native {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int lane_rank() {
  return threadIdx.x % kWarpSize;
}

template <class Shape>
__device__ void sync_team() {
  Shape::kThreads == kWarpSize ? __syncwarp() : __syncthreads();
}

__device__ inline int inclusive_warp_sum(int value) {
  cub::WarpScan<int>::TempStorage unused;  // a full warp scans by shuffles
  cub::WarpScan<int>(unused).InclusiveSum(value, value);
  return value;
}

// Takes `count` consecutive slots for each lane of a warp from `taken`, and returns the first.
__device__ inline int reserve(int& taken, int count) {
  const int inclusive = inclusive_warp_sum(count);
  int base = 0;
  if (lane_rank() == kWarpSize - 1) base = atomicAdd(&taken, inclusive);
  return __shfl_sync(kAllLanes, base, kWarpSize - 1) + inclusive - count;
}

// A rank is an unsigned integer that is smaller for a better key. All three float types are a sign
// and a magnitude, so only their size matters. NaNs order by their bits, as in CUB.
template <class SignedBits>
struct Order {
  using Bits = SignedBits;
  static constexpr int kBits = 8 * sizeof(Bits);
  static constexpr uint32_t kSign = 1u << (kBits - 1);
  static constexpr uint32_t kWorst = kSign | (kSign - 1);

  uint32_t reversal;

  __device__ explicit Order(bool largest) : reversal(largest ? kWorst : 0) {}
  __device__ uint32_t rank(int32_t key) const {
    return (key ^ ((key >> 31) | kSign) ^ reversal) & kWorst;
  }
  __device__ Bits key(uint32_t rank) const {
    const uint32_t ascending = rank ^ reversal;
    return static_cast<Bits>(ascending ^ (ascending & kSign ? kSign : kWorst));
  }
};

// A thread's item i is at position i * kThreads + threadIdx.x, so rows need no alignment.
// Positions from `count` on hold the worst rank.
template <class Shape>
struct Tile {
  static constexpr int kThreads = Shape::kThreads, kItems = Shape::kItems;
  static constexpr int kItemsPerBranch = 4;

  uint32_t ranks[kItems];
  int count;

  __device__ static int position(int item) { return item * kThreads + threadIdx.x; }

  // `key_at` is given an item.
  template <class Order, class KeyAt>
  __device__ __forceinline__ void load(Order order, int keys, KeyAt key_at) {
    count = keys;
    const int32_t worst = order.key(Order::kWorst);
    const int own = count - static_cast<int>(threadIdx.x);
#pragma unroll
    for (int i = 0; i < kItems; ++i) ranks[i] = i * kThreads < own ? key_at(i) : worst;
#pragma unroll
    for (int i = 0; i < kItems; ++i) ranks[i] = order.rank(ranks[i]);
  }

  template <class Order>
  __device__ __forceinline__ void load_row(Order order, const typename Order::Bits* keys,
                                           int size) {
    keys += threadIdx.x;
    asm("" : "+l"(keys));  // or the compiler rebuilds this address for each load
    load(order, size, [&](int item) { return __ldg(keys + item * kThreads); });
  }

  // Visits every item that has a key, and a few that do not.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i > 0 && i % kItemsPerBranch == 0 && i * kThreads >= count) break;
      visit(i, ranks[i]);
    }
  }

  // A bit for each item that has a key and passes.
  template <class Test>
  __device__ __forceinline__ unsigned where(Test passes) const {
    unsigned mask = 0;
    for_each([&](int item, uint32_t rank) { mask |= passes(rank) ? 1u << item : 0; });
    const unsigned own = min(count, Shape::kKeys) + kThreads - 1 - threadIdx.x;
    return mask & ((1u << own / kThreads) - 1);
  }
};

}  // namespace fairlap::topk::native
