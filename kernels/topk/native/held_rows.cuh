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

// The best of a few keys, spread over the row, is within a few octaves of the kth. This is the
// column of the lane's key. An odd stride spreads them over the banks too.
__device__ inline int column_to_guess_by(int length) {
  return min(lane_rank() * (length / unsigned(kWarpSize) | 1), length - 1);
}

// A team must agree on its guess, and none of its blocks has all of those keys.
template <class Row>
__device__ __forceinline__ int32_t load_key_to_guess_by(const Block& block, const Row& row) {
  return block.warp() == 0 ? __ldg(row.keys + column_to_guess_by(row.window.length)) : 0;
}

// Once each warp has started to copy the block's `part` of the row, which begins at `first`.
template <int kItems, class Team, class Row>
__device__ __forceinline__ void select_held_row(Block& block, Team& team, const Row& row,
                                                Span<typename Row::Bits> part, int first,
                                                int32_t key_to_guess_by = 0) {
  using Order = typename Row::Order;
  // A guess takes time, and a block alone wins that back only where it then needs just one pass.
  constexpr bool kTeamGuesses = Team::kMayBeSeveral,
                 kBlockGuesses = !kTeamGuesses && Order::kBits == 16;
  const auto best_of = [&](int32_t key) {
    return __reduce_min_sync(kAllLanes, row.order.rank(key));
  };
  const Stage<typename Row::Bits, kItems> stage{block.stages()};
  Tile<kItems> tile(block.warp(), block.threads(), part.end);
  tile.keys = part.keys_from(tile.first);
  __pipeline_commit();
  auto histogram = block.histogram<kHeldCountsPerThread<kItems>>();
  if (Team::kMayBeSeveral) histogram.digit_bits = tuning::streamed::kDigitBits;
  histogram.clear(block.scan);
  team.clear();
  const int length = row.window.length, k = row.selected(), to_column = first - row.span.begin;
  // If k is a large part of the row, the kth key may be near zero, or on its other side.
  bool is_guess = length >= k * tuning::guess::kMinKeysPerSlot &&
                  (kTeamGuesses || (kBlockGuesses && guessed_bits(block) <= histogram.digit_bits));
  if (kTeamGuesses && block.warp() == 0) {
    const uint32_t best = best_of(key_to_guess_by);
    if (lane_rank() == 0) block.guess() = best;
  }
  // The sooner the barrier, the less a warp waits for the keys of others.
  const bool reads_others_keys = kBlockGuesses && is_guess;
  if (!reads_others_keys) block.sync();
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
  if (reads_others_keys) block.sync();
  team.wait_for_set_up();

  const auto entry_at = [&](int position) {
    return Entry{row.order.rank(stage.key(position)), position + to_column};
  };
  Bin bin = Bin::uncounted(0, Order::kBits);
  if (is_guess) {
    bin = guessed_bin<Order>(
        block,
        kTeamGuesses ? block.guess() : best_of(stage.key(column_to_guess_by(length) - to_column)));
  }
#pragma unroll 1
  do {
    if constexpr (Team::kMayBeSeveral) {
      // Fillers, which have the worst rank, would be in the bin's count and send no message.
      if (team.suits_sparse_pass(bin) && bin.high() < Order::kWorst) {
        const uint32_t in_bin = tile.keys_where([low = bin.low, last = low_bits(bin.bits)](
                                                    uint32_t rank) { return rank - low <= last; });
        bin = team.sparse_pass(block, histogram, bin, k, in_bin,
                               [&](int item) { return entry_at(tile.first + item).rank; });
        continue;
      }
    }
    bin = radix_pass<Order>(block, team, histogram, bin, is_guess, k, tile.sweep());
    is_guess = false;
  } while (!is_narrow(bin, k));
  const SlotRange own = choose(block, team, row, tile, bin, length, max(to_column, 0));
  let_later_kernels_start_unless_sorting(row);
  write_chosen(block, team, histogram, row, own, block.entries(),
               reinterpret_cast<Entry*>(block.stages()), entry_at);
}

struct HeldOptions {
  int speculative_warps;  // which copy their keys without waiting for the row's length
  bool is_small_batch;
};

template <class Row, int kItems>
__global__ void __maxnreg__(tuning::held::kRegisters<kItems>)
    select_held_rows(const __grid_constant__ Arguments<Row> arguments,
                     const __grid_constant__ SharedLayout layout,
                     const __grid_constant__ HeldOptions options) {
  wait_for_earlier_kernels();
  if (options.is_small_batch) let_later_kernels_start();
  const Problem p = arguments.unpack();
  const Window requested = Row::request_early(p, blockIdx.x);
  Block block(layout);
  const bool is_speculative = block.warp() < options.speculative_warps;
  if (is_speculative) copy_held_row<kItems>(block, Row::widest_span(p, blockIdx.x));
  const Row row = Row::receive(p, blockIdx.x, requested);
  if (row.is_a_copy()) {
    row.copy(block.warp());
    return abandon_copies();
  }
  if (!is_speculative) copy_held_row<kItems>(block, row.span);
  Alone team;
  select_held_row<kItems>(block, team, row, row.span, 0);
}

}  // namespace fairlap::topk::native
