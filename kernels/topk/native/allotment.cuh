// Which row a block works on, and with which other blocks.
//
// The host knows no lengths, so it gives each cluster some rows. The cluster reads their lengths,
// and deals out its blocks: one for each row, and the rest so that the largest share is small.
#pragma once

#include "team.cuh"

namespace fairlap::topk::native {

static_assert(tuning::team::kMinKeysPerBlock >= kMaxClusterBlocks * kLineBytes,
              "rounding the shares up to whole lines must leave some keys for the last block");

// A block that no row needs gets a rank of `blocks` or more in some team, and leaves.
struct alignas(16) Allotment {
  Window window;
  unsigned row;
  int first_block, blocks;
  int share_size;  // the positions that each block of the team gets: some whole lines
};

struct AllotmentOptions {
  uint16_t rows_per_cluster, max_keys_alone;
  uint16_t speculative_lines;  // prefetched from the start of a row, before its length is known
};

// Far quicker than a division of integers.
__device__ inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// A row gets a spare block for every so many keys. Each lane tries a rate, and the most generous
// that the cluster can afford wins. It can always afford the first lane's.
__device__ inline int spare_blocks_for(int weight, int rows) {
  const int spare = gridDim.x - rows;
  const float part = weight * reciprocal(max(__reduce_add_sync(kAllLanes, weight), 1));
  const auto rate_of = [&](int lane) { return spare + (lane + 1) * rows * (1.f / kWarpSize); };
  // Adding 2^23 leaves a float's whole part in its low bits, and is quicker than a conversion.
  const auto floor_of = [](float part, float rate) {
    return __float_as_uint(__fmaf_rd(part, rate, 1 << 23));
  };
  uint8_t needed = 0;
#pragma unroll
  for (int row = 0; row < kMaxClusterBlocks; ++row)
    needed += floor_of(__shfl_sync(kAllLanes, part, row), rate_of(lane_rank()));
  return uint8_t(floor_of(part, rate_of(highest_bit(__ballot_sync(kAllLanes, needed <= spare)))));
}

// By one warp, whose lanes each take a row.
template <class Row>
__device__ __forceinline__ void deal_blocks(const Problem& p, AllotmentOptions options,
                                            Allotment& allotment) {
  const int first_row = blockIdx.y * options.rows_per_cluster, lane = lane_rank();
  const int rows = min(int{options.rows_per_cluster}, p.rows - first_row);
  const unsigned index = first_row + min(lane, rows - 1);
  const Row row = Row::cut(p, index, Row::request(p, index));
  const bool is_long = row.span.end > options.max_keys_alone && !row.is_a_copy();
  const int weight = lane < rows && is_long ? row.span.end : 0;
  int begin = 0, blocks = gridDim.x;
  if (rows > 1) {
    blocks = 1 + spare_blocks_for(weight, rows);
    begin = inclusive_warp_sum(blocks) - blocks;
  }
  const int end = lane == rows - 1 ? gridDim.x : begin + blocks;
  blocks = min(blocks, (max(weight, 1) - 1u) / tuning::team::kMinKeysPerBlock + 1);
  // The half keeps the quotient clear of rounding errors.
  const unsigned lines = ((row.span.end - 1u) / Row::kLineKeys + 0.5f) * reciprocal(blocks);
  if (lane < rows && begin <= blockIdx.x && blockIdx.x < end)
    allotment = {row.window, index, begin, blocks, int((lines + 1) * Row::kLineKeys)};
}

// By the whole block. Without clusters, each block has a row.
template <class Row, bool kIsCluster>
__device__ __forceinline__ Allotment allot(const Problem& p, const Block& block,
                                           AllotmentOptions options) {
  // Memory would idle until the row's length arrives. Without a loop, ptxas would wait for it
  // first.
  const auto prefetch_from = [&](unsigned row, int line, int step) {
#pragma unroll 1
    for (; line < options.speculative_lines; line += step)
      prefetch(Row::widest_span(p, row).origin + line * Row::kLineKeys);
  };
  if constexpr (kIsCluster) {
    __shared__ Allotment allotment;
    if (block.warp() == 0) {
      deal_blocks<Row>(p, options, allotment);
    } else {
      prefetch_from(blockIdx.y, (threadIdx.x - kWarpSize) * gridDim.x + blockIdx.x,
                    (blockDim.x - kWarpSize) * gridDim.x);
    }
    block.sync();
    return allotment;
  } else {
    const Window requested = Row::request_early(p, blockIdx.x);
    prefetch_from(blockIdx.x, threadIdx.x, blockDim.x);
    const Row row = Row::receive(p, blockIdx.x, requested);
    return {row.window, blockIdx.x, 0, 1, row.span.end};
  }
}

}  // namespace fairlap::topk::native
