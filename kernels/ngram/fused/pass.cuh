// What the steps of gpu_fused share: the block's shape, and its view of a pass over some rows.
#pragma once

#include "../../common/partition.cuh"
#include "chunk.cuh"

namespace fairlap::ngram::fused {

constexpr int kWarps = 32;
constexpr int kThreads = kWarps * kWarpSize;  // and the most rows in a pass: one per thread

// The hardware's first warp drives the grid barrier. Ranked last, it is the last to be given work.
__device__ inline int thread_rank() {
  return (threadIdx.x + kThreads - kWarpSize) % kThreads;
}
__device__ inline int warp_rank() {
  return static_cast<unsigned>(thread_rank()) / kWarpSize;
}
// Whether the warp has a thread of rank under `threads`.
__device__ inline bool warp_is_among(int threads) {
  return thread_rank() - lane_rank() < threads;
}

// For `write_item`, where a block has few items.
struct OneWarp {
  static constexpr int kSize = kWarpSize;
  __device__ static int rank() { return lane_rank(); }
  __device__ static int count_leading(bool holds) {
    return __clz(__brev(__ballot_sync(kAllLanes, !holds)));
  }
};

// A block-wide prefix sum is scan_within_warp, a barrier, and sum_warps. Unlike cub::BlockScan it
// can leave out the warps that hold no rows, which in a small batch are all but one.
template <class T>
__device__ T scan_within_warp(T value, T* warp_totals) {
  value = inclusive_warp_sum(value);
  if (lane_rank() == kWarpSize - 1) warp_totals[warp_rank()] = value;
  return value;
}

__device__ inline int sum_warps(const int* warp_totals, int warps) {
  return __reduce_add_sync(kAllLanes, lane_rank() < warps ? warp_totals[lane_rank()] : 0);
}

// In two halves, because the instruction is 32 bits wide. A warp's total is under 2^37.
__device__ inline int64_t sum_warps(const int64_t* warp_totals, int warps) {
  const int64_t total = lane_rank() < warps ? warp_totals[lane_rank()] : 0;
  const int64_t high = __reduce_add_sync(kAllLanes, static_cast<int>(total >> 16));
  return (high << 16) + __reduce_add_sync(kAllLanes, static_cast<int>(total & 0xffff));
}

// Chunks are numbered through the pass: row by row, the prompt and then the history.
struct Span {
  int begin, end;
  __device__ bool empty() const { return begin == end; }
  __device__ bool holds(int chunk) const { return begin <= chunk && chunk < end; }
};

// 2^32 / blocks, rounded up. The host computes it, because a division would cost the GPU 0.3 us.
inline uint32_t fraction_per_block(int blocks) {
  return UINT32_MAX / blocks + 1;
}

// Gives each block an equal share of `total` consecutive chunks.
struct ChunkPartition {
  uint32_t total;
  uint32_t block_fraction;

  __device__ Span share_of(unsigned block) const {
    const uint32_t end =
        block == gridDim.x - 1 ? total : __umulhi(total, (block + 1) * block_fraction);
    return {static_cast<int>(__umulhi(total, block * block_fraction)), static_cast<int>(end)};
  }
};

// In shared memory.
template <class Text>
struct Pass {
  Text texts[kThreads];
  int chunk_bounds[kThreads + 1];
  Best best[kThreads];
  int warp_chunks[kWarps];
  int warp_max_costs[kWarps];
  int64_t warp_costs[kWarps];

  __device__ Span chunks_of(int row) const { return {chunk_bounds[row], chunk_bounds[row + 1]}; }

  // Which of the first `rows` holds a chunk, by a 32-way search across the warp.
  __device__ int find_row(int rows, int chunk) const {
    const auto count_passed = [&](int row) {
      return __popc(__ballot_sync(kAllLanes, row < rows && chunk_bounds[row + 1] <= chunk));
    };
    const int group = rows > kWarpSize ? count_passed(lane_rank() * kWarpSize + kWarpSize - 1) : 0;
    return group * kWarpSize + count_passed(group * kWarpSize + lane_rank());
  }
};

}  // namespace fairlap::ngram::fused
