// A barrier and a prefix sum over the warps of a block.
//
// cub::BlockScan needs the block's size at compile time, and a second barrier before its storage
// is used again. Here the host picks the size, and two buffers take turns. Within a warp the scan
// is CUB's.
#pragma once

#include "../../common/warp.cuh"

namespace fairlap::topk::native {

constexpr int kMaxThreads = 1024;

class BlockScan {
 public:
  struct Storage {
    int of_warp[2][kWarpSize];
  };

  // The shuffle tells the compiler that the lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  int threads = blockDim.x;  // the later ones have left

  __device__ explicit BlockScan(Storage& storage) : storage(storage) {}

  __device__ void shrink_to(int warps, bool is_in_cluster) {
    threads = warps * kWarpSize;
    counts_threads = is_in_cluster;
  }

  // The GPU does not wait for warps that have left, but in a cluster racecheck does, for ever. So
  // the barrier is told whom to expect.
  __device__ void sync() const {
    if (!counts_threads) return __syncthreads();
    asm volatile("bar.sync 0, %0;" : : "r"(threads) : "memory");
  }

  // The sum of the earlier threads' values. An idle warp's are zero, and its result means nothing.
  __device__ __forceinline__ int exclusive_sum(int value, bool is_idle = false) {
    const int in_earlier_lanes = is_idle ? post(0) : post_sum(value);
    wait();
    return in_earlier_lanes + before();
  }

  // The same in three steps, if only the first warps have values. Every thread must `wait`.
  __device__ __forceinline__ int post_sum(int value) {
    return post(inclusive_warp_sum(value)) - value;
  }
  __device__ void wait() {
    sync();
    turn ^= 1;
    posted = storage.of_warp[turn][lane_rank()];
  }
  __device__ int before() const { return sum_of_warps(warp); }

  // Of the last sum.
  __device__ int total() const { return sum_of_warps(threads / unsigned(kWarpSize)); }

  // The least of every thread's value.
  __device__ uint32_t least(uint32_t value) {
    post(__reduce_min_sync(kAllLanes, value));
    wait();
    return __reduce_min_sync(kAllLanes, lane_rank() * kWarpSize < threads ? posted : UINT32_MAX);
  }

 private:
  __device__ int post(int sum) {
    if (lane_rank() == kWarpSize - 1) storage.of_warp[turn ^ 1][warp] = sum;
    return sum;
  }

  __device__ int sum_of_warps(int warps) const {
    return __reduce_add_sync(kAllLanes, lane_rank() < warps ? posted : 0);
  }

  Storage& storage;
  int turn = 0, posted;
  bool counts_threads = false;  // known at compile time, so `sync` has no branch
};

}  // namespace fairlap::topk::native
