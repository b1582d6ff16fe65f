// What a warp does together, and how it asks for memory early.
#pragma once

#include <cub/warp/warp_scan.cuh>

namespace fairlap {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kLineBytes = 128;

__device__ inline int lane_rank() {
  return threadIdx.x % kWarpSize;
}

template <class T>
__device__ T inclusive_warp_sum(T value) {
  typename cub::WarpScan<T>::TempStorage unused;  // a full warp scans by shuffles
  cub::WarpScan<T>(unused).InclusiveSum(value, value);
  return value;
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace fairlap
