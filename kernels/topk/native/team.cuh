// What the threads that share a row do together.
#pragma once

#include "../../warp.cuh"

namespace fairlap::topk::native {

template <class Shape>
__device__ void sync_team() {
  Shape::kThreads == kWarpSize ? __syncwarp() : __syncthreads();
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
