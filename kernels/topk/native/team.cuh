// What the threads that share a row do together.
#pragma once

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

template <class Visit>
__device__ __forceinline__ void for_each_bit(unsigned mask, Visit visit) {
#pragma unroll 1
  while (mask) {
    const int bit = 31 - __clz(mask);
    mask ^= 1u << bit;
    visit(bit);
  }
}

// Takes `count` consecutive slots for each lane of a warp from `taken`, and returns the first.
__device__ inline int reserve(int& taken, int count) {
  const int inclusive = inclusive_warp_sum(count);
  int base = 0;
  if (lane_rank() == kWarpSize - 1) base = atomicAdd(&taken, inclusive);
  return __shfl_sync(kAllLanes, base, kWarpSize - 1) + inclusive - count;
}

}  // namespace fairlap::topk::native
