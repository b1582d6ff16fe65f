// The kernel for a batch whose rows may be too long for a block's registers. From SM90 a team of
// blocks shares a row. If their registers hold it, they go on as held_rows.cuh does. Otherwise they
// stream it, nearly always once:
//
// 1. A sample of the row gives a threshold that somewhat more than k keys should pass.
// 2. One read of the row lists those in shared memory.
// 3. The first block selects among them, as among the keys of a short row.
//
// The sample only affects the time. Step 2 counts what passes. If that is under k and the
// threshold is a tie, a second read adds ties. If the list is still short, or has overflowed, the
// fallback finds an exact threshold by radix passes over the whole row.
#pragma once

#include "allotment.cuh"
#include "candidates.cuh"
#include "held_rows.cuh"

namespace fairlap::topk::native {

static_assert(1 << tuning::streamed::kDigitBits ==
                  kMinTeamThreads * kHeldCountsPerThread<kHeldItems>,
              "every count of the histogram needs a thread");

// Its fields are narrow for the reason that arguments.cuh gives.
struct StreamedOptions {
  SampleOptions sample;
  AllotmentOptions allotment;
  uint8_t warps_for_short_share, warps_for_long_share;  // in a cluster
  bool is_small_batch;
};

// An odd number of entries per thread spreads a warp's reads over the banks.
constexpr int kMinCandidateItems = 5, kMaxCandidateItems = 25;

template <class Histogram, class Row>
__device__ __forceinline__ void choose_candidates(Block& block, Histogram histogram, const Row& row,
                                                  int count, uint32_t limit) {
  constexpr uint32_t kWorst = Row::Order::kWorst;
  Tile<kMinCandidateItems, kMaxCandidateItems> tile(block.warp(), block.threads(), count);
  const int own = opaque(count - tile.first);
  const Entry* entries = block.entries() + tile.first;
  tile.keys = low_bits(own);
  tile.for_each_item(
      [&](int item) { tile.ranks[item] = item < own ? entries[item].rank : kWorst; });
  // Their ranks span a small range, which takes fewer passes than all ranks would.
  const Bin range = bin_around(block.best_candidate(), limit, kWorst, histogram.digit_bits);
  const int k = row.selected();
  Alone leader;
  const Bin bin =
      narrow<typename Row::Order>(block, leader, histogram, range, false, k, k, tile.sweep());
  choose(block, leader, row, tile, bin, count);
}

// All k candidates are selected. This only merges the ties with the others, by column.
__device__ inline void merge_ties(Block& block, Candidates candidates) {
  const Entry* list = block.entries();
  block.for_each(candidates.under + candidates.ties, [&](int place) {
    const bool is_tie = place >= candidates.under;
    const int others = count_before(is_tie ? list : list + candidates.under,
                                    is_tie ? candidates.under : candidates.ties, list[place],
                                    [](Entry entry) { return entry.column; });
    block.chosen()[place - (is_tie ? candidates.under : 0) + others] = place;
  });
  block.sync();
}

template <class Row, bool kIsCluster, int kStepBytes>
__global__ void __maxnreg__((tuning::streamed::kRegisters<typename Row::Bits, kIsCluster>))
    select_streamed_rows(const __grid_constant__ Arguments<Row> arguments,
                         const __grid_constant__ SharedLayout layout,
                         const __grid_constant__ StreamedOptions options) {
  using Team = std::conditional_t<kIsCluster, ClusterTeam, Alone>;
  const Problem p = arguments.unpack();
  Block block(layout);
  Team team;
  team.set_up();
  wait_for_earlier_kernels();
  if (options.is_small_batch) let_later_kernels_start();
  const Allotment allotment = allot<Row, kIsCluster>(p, block, options.allotment);
  const Row row = Row::of(p, allotment.row, allotment.window);
  const int size = allotment.share_size;
  team.join(allotment.first_block, allotment.blocks);
  if (team.rank() >= team.size()) return;
  if (row.is_a_copy()) return row.copy(block.warp());

  const int first = team.rank() * size;
  // A cluster has spare warps to hold more keys with. A lone block gives each thread more.
  constexpr int kItems = kIsCluster ? kHeldItems : kStepBytes / sizeof *row.keys;
  if (size <= blockDim.x * kItems) {
    const int warps = max((size - 1u) / (kItems * kWarpSize) + 1, kMinTeamThreads / kWarpSize);
    if (block.keep_warps(warps, kIsCluster)) return;
    const int32_t key = kIsCluster ? load_key_to_guess_by(block, row) : 0;
    const auto part = row.span.part(first, size);
    copy_held_row<kItems>(block, part);
    // A table of whole pages is small, so all of it can be on its way during the selection.
    if (Row::kHasPages && kIsCluster && p.transform.page_bits > 0)
      prefetch(row.value_at(min(first + int(threadIdx.x) * kItems, row.window.length - 1)));
    return select_held_row<kItems>(block, team, row, part, first, key);
  }

  const bool is_long = size > tuning::streamed::kLongShareKeys;
  const int warps = is_long ? options.warps_for_long_share : options.warps_for_short_share;
  if (kIsCluster && block.keep_warps(warps, kIsCluster)) return;
  const Sample<Row> sample(block, options.sample.for_row(row));
  sample.copy(row.span);
  __pipeline_commit();
  Share<Row, kStepBytes> share(row, block, first, size);
  share.start();
  // The same kind as a held row's, and a constant size saves instructions.
  auto histogram = block.histogram<kHeldCountsPerThread<kHeldItems>>();
  histogram.digit_bits = tuning::streamed::kDigitBits;
  histogram.clear(block.scan);
  team.clear();
  if (threadIdx.x == 0) block.best_candidate() = Row::Order::kWorst;
  __pipeline_wait_prior(kStages);
  block.sync();
  const Threshold threshold = sample.threshold(row, histogram);
  team.wait_for_set_up();
  const Candidates candidates = CandidateSearch(row, block, share, team).run(threshold);
  if (team.rank() > 0 || candidates.under + candidates.ties == 0) return;

  candidates.ties ? merge_ties(block, candidates)
                  : choose_candidates(block, histogram, row, candidates.under, candidates.limit);
  let_later_kernels_start_unless_sorting(row);
  Alone leader;
  write_chosen(block, leader, histogram, row, row.all_slots(),
               reinterpret_cast<Entry*>(block.stages()), block.entries(),
               [&](int place) { return block.entries()[place]; });
}

}  // namespace fairlap::topk::native
