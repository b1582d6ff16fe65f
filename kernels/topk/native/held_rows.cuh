// The kernel for rows that fit a block's registers: one read, a radix selection, one write.
#pragma once

#include "select.cuh"
#include "sort.cuh"

namespace fairlap::topk::native {

constexpr int kHeldItems = 16;  // per thread, as a rule

// Blocks with fewer items may be a single warp.
template <int kItems>
constexpr int kHeldCountsPerThread = kItems < kHeldItems ? 8 : 4;

template <int kItems, class Bits>
__device__ __forceinline__ void copy_held_row(const Block& block, Span<Bits> span) {
  const Stage<Bits, kItems> stage{block.stages()};
  stage.copy(block.warp(), span, block.warp() * stage.kStretch);
}

// Once each warp has started its copy.
template <int kItems, class Row>
__device__ __forceinline__ void select_held_row(Block& block, const Row& row) {
  using Order = typename Row::Order;
  const Stage<typename Row::Bits, kItems> stage{block.stages()};
  Tile<kItems> tile(block.warp(), row.span.end);
  tile.keys = row.span.keys_from(tile.first);
  __pipeline_commit();
  const auto histogram = block.histogram<kHeldCountsPerThread<kItems>>();
  histogram.clear(block.scan);
  __syncthreads();
  wait_for_copies<0>();
  if (!tile.is_idle) {
    const auto words = stage.read();
    tile.for_each_item([&](int item) { tile.ranks[item] = row.order.rank(words.of, item); });
    if (__builtin_expect(__any_sync(kAllLanes, ~tile.keys & low_bits(kItems)), 0)) {
      tile.for_each_item([&](int item) {
        if (!(tile.keys >> item & 1)) tile.ranks[item] = Order::kWorst;
      });
    }
  }
  choose(block, histogram, row, tile, row.window.length, Bin{0, Order::kBits});
  write_chosen(block, histogram, row, block.entries(), reinterpret_cast<Entry*>(block.stages()),
               [&](int position) {
                 return Entry{row.order.rank(stage.key(position)), position - row.span.begin};
               });
}

// The first `speculative_warps` copy their keys without waiting for the row's length.
template <class Row, int kItems>
__global__ void __maxnreg__(tuning::held::kRegisters<kItems>)
    select_held_rows(const __grid_constant__ Arguments<Row> arguments,
                     const __grid_constant__ SharedLayout layout, const int speculative_warps) {
  const Problem p = arguments.unpack();
  const Window requested = Row::request_early(p, blockIdx.x);
  Block block(layout);
  const bool is_speculative = block.warp() < speculative_warps;
  if (is_speculative) copy_held_row<kItems>(block, Row::widest_span(p, blockIdx.x));
  const Row row = Row::receive(p, blockIdx.x, requested);
  if (row.is_a_copy()) {
    row.copy(block.warp());
    return abandon_copies();
  }
  if (!is_speculative) copy_held_row<kItems>(block, row.span);
  select_held_row<kItems>(block, row);
}

}  // namespace fairlap::topk::native
