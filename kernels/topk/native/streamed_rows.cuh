// The kernel for rows too long for registers. It reads nearly every row once.
//
// 1. A sample of the row gives a threshold that somewhat more than k keys should pass.
// 2. One read of the row lists those in shared memory. From SM90 a cluster of blocks shares it.
// 3. The first block selects among them, as among the keys of a short row.
//
// The sample only affects the time. Step 2 counts what passes. If that is under k and the
// threshold is a tie, a second read adds ties. If the list is still short, or has overflowed, the
// fallback finds an exact threshold by radix passes over the whole row.
#pragma once

#include "candidates.cuh"
#include "held_rows.cuh"

namespace fairlap::topk::native {

constexpr int kMinStreamedThreads = (1 << kFallbackDigitBits) / kFallbackCountsPerThread;
static_assert(1 << tuning::streamed::kDigitBits <=
                  kMinStreamedThreads * kHeldCountsPerThread<kHeldItems>,
              "every count of the histogram needs a thread");

struct StreamedOptions {
  SampleOptions sample;
  int speculative_lines;  // prefetched from the start of the row, before its length is known
  uint32_t reciprocal_of_blocks;
};

// An odd number of entries per thread spreads a warp's reads over the banks.
constexpr int kMinCandidateItems = 5, kMaxCandidateItems = 25;

template <class Histogram, class Row>
__device__ __forceinline__ void choose_candidates(Block& block, Histogram histogram, const Row& row,
                                                  int count, uint32_t limit) {
  constexpr uint32_t kWorst = Row::Order::kWorst;
  Tile<kMinCandidateItems, kMaxCandidateItems> tile(block.warp(), count);
  const int own = opaque(count - tile.first);
  const Entry* entries = block.entries() + tile.first;
  tile.keys = low_bits(own);
  tile.for_each_item(
      [&](int item) { tile.ranks[item] = item < own ? entries[item].rank : kWorst; });
  // Their ranks span a small range, which takes fewer passes than all ranks would.
  const Bin range = bin_around(block.best_candidate(), limit, kWorst);
  choose(block, histogram, row, tile, count, range);
}

// All k candidates are selected. This only merges the ties with the others, by column.
__device__ inline void merge_ties(Block& block, Candidates candidates) {
  const Entry* list = block.entries();
  for_each_slot(candidates.under + candidates.ties, [&](int place) {
    const bool is_tie = place >= candidates.under;
    const int others = count_before(is_tie ? list : list + candidates.under,
                                    is_tie ? candidates.under : candidates.ties, list[place],
                                    [](Entry entry) { return entry.column; });
    block.chosen()[place - (is_tie ? candidates.under : 0) + others] = place;
  });
  __syncthreads();
}

template <class Row, bool kIsCluster>
__global__ void __maxnreg__(tuning::streamed::kRegisters)
    select_streamed_rows(const __grid_constant__ Arguments<Row> arguments,
                         const __grid_constant__ SharedLayout layout,
                         const __grid_constant__ StreamedOptions options) {
  using Cluster = RowCluster<kIsCluster>;
  __shared__ typename Cluster::Storage cluster_storage;
  const Problem p = arguments.unpack();
  const unsigned index = kIsCluster ? blockIdx.y : blockIdx.x;
  const Window requested = Row::request_early(p, index);
  Block block(layout);
  Cluster cluster(cluster_storage);
  // Memory would idle until the row's length arrives.
  const int line = threadIdx.x * cluster.size() + cluster.block_rank();
  if (line < options.speculative_lines)
    prefetch(Row::widest_span(p, index).origin + line * Row::kLineKeys);
  const Row row = Row::receive(p, index, requested);
  if (row.is_a_copy() || row.span.end <= blockDim.x * kHeldItems) {
    if (cluster.block_rank() > 0) return;
    if (row.is_a_copy()) return row.copy(block.warp());
    copy_held_row<kHeldItems>(block, row.span);
    return select_held_row<kHeldItems>(block, row);
  }

  const Sample<Row> sample(block, options.sample);
  sample.copy(row.span);
  __pipeline_commit();
  Share<Row> share(row, block, cluster.block_rank(), options.reciprocal_of_blocks);
  share.start();
  cluster.set_up();
  // The same kind as a held row's, and a constant size saves instructions.
  auto histogram = block.histogram<kHeldCountsPerThread<kHeldItems>>();
  histogram.digit_bits = tuning::streamed::kDigitBits;
  histogram.clear(block.scan);
  if (threadIdx.x == 0) block.best_candidate() = Row::Order::kWorst;
  __pipeline_wait_prior(kStages);
  __syncthreads();
  const Threshold threshold = sample.threshold(row, histogram);
  cluster.wait_for_set_up();
  const Candidates candidates = CandidateSearch(row, block, share, cluster).run(threshold);
  if (cluster.block_rank() > 0 || candidates.under + candidates.ties == 0) return;

  candidates.ties ? merge_ties(block, candidates)
                  : choose_candidates(block, histogram, row, candidates.under, candidates.limit);
  write_chosen(block, histogram, row, reinterpret_cast<Entry*>(block.stages()), block.entries(),
               [&](int place) { return block.entries()[place]; });
}

}  // namespace fairlap::topk::native
