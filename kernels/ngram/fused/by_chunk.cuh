// N-gram drafting in one launch, which reads the tokens once for all n.
//
// The grid has one block per multiprocessor, and takes the batch in passes of up to 1024 rows.
// Nearly every call is one pass, of four steps:
//
// 1. Plan. Every block loads every row's lengths and numbers the rows' chunks of 2 KB.
//    Rows that may get no budget are left for a later pass, which seldom has to search them.
// 2. Search. Each block takes an equal share of the chunks, whatever rows they belong to. A warp
//    takes one chunk at a time, as chunk.cuh describes.
// 3. Exchange. Blocks publish their rows' best matches, and collect those that they need.
// 4. Write. A block applies the budget, and writes the rows that begin in its share.
//
// A small call is one chain of dependent instructions and memory accesses. So blocks repeat the
// cheap steps where waiting for one block's answer would add a link, and warps with no part in a
// step skip it.
//
// The launch is cooperative. Blocks wait for each other, so all must be resident at once, whatever
// other streams are doing.
#pragma once

#include <cooperative_groups.h>

#include <algorithm>

#include "exchange.cuh"
#include "plan.cuh"
#include "search.cuh"

namespace fairlap::ngram::fused {

struct Progress {
  int first;  // the rows before this one are finished
  int64_t budget_left;
  int pass_chunks;
  int mailbox;  // exchanges alternate between two: a slow block may still be reading the last one
};

// Loads the first requested tokens before the budget is known, so that they arrive during the scan.
template <class Token>
struct DraftCopy {
  const Token* from;
  Token first[kCopiesInFlight];

  __device__ DraftCopy(const Token* from, int requested) : from(from) {
#pragma unroll
    for (int i = 0; i < kCopiesInFlight; ++i) first[i] = i < requested ? __ldg(from + i) : 0;
  }

  __device__ void store(Token* to, int granted) const {
#pragma unroll
    for (int i = 0; i < kCopiesInFlight; ++i) {
      if (i < granted) to[i] = first[i];
    }
#pragma unroll 4
    for (int i = kCopiesInFlight; i < granted; ++i) to[i] = __ldg(from + i);
  }
};

// `collected` is what the exchange returned for the thread's own row.
template <class P, class Pass>
__device__ __forceinline__ void write_pass(const P& p, Pass& pass, const Plan& plan,
                                           ChunkPartition partition, int first, int64_t budget_left,
                                           Word collected) {
  const int rank = thread_rank();
  // With the budget sure to last, the rows before make no difference.
  const bool scans = P::kHasBudget && first + plan.funded < p.batch;
  if (!warp_is_among(plan.loaded)) {
    // Unlike __syncthreads, this barrier may be reached from two places.
    if (scans) __barrier_sync(0);
    return;
  }
  // A row that was not searched gets its length without drafts, which a later pass may raise.
  const bool is_ours =
      rank < plan.loaded &&
      (plan.chunks.begin < partition.total ? partition.share_of(blockIdx.x).holds(plan.chunks.begin)
                                           : blockIdx.x == gridDim.x - 1);
  const RowOf<typename P::Text> row{pass.texts[rank], plan.cap, plan.charge, plan.base};
  const Match match{max(collected, pass.best[rank].key)};
  if constexpr (P::kHasOptions) {
    if (is_ours) write_item(p, first + rank, row.text, match);
    return;
  }
  const auto draft = draft_after(p, row, match);
  const DraftCopy copy(draft.tokens, is_ours ? draft.requested : 0);

  int granted = draft.requested;
  if (scans) {
    const int64_t cost = rank < plan.rows ? int64_t{plan.charge} + draft.requested : 0;
    int64_t spent = scan_within_warp(cost, pass.warp_costs);
    __barrier_sync(0);
    if (rank >= kWarpSize) spent += sum_warps(pass.warp_costs, warp_rank());
    granted = grant_drafts(draft.requested, budget_left - spent + draft.requested);
  }
  if (!is_ours) return;
  finish_row(p, first + rank, plan.base, granted);
  copy.store(p.draft_tokens[first + rank] + plan.base, granted);
}

template <bool kIsFirst, class P, class Pass>
__device__ __forceinline__ Progress run_pass(const P& p, Pass& pass, uint32_t block_fraction,
                                             Progress progress) {
  auto [first, budget_left, pass_chunks, parity] = progress;
  Mailbox& mailbox = static_cast<Mailbox*>(p.scratch.data)[parity];
  mailbox.clear();

  const Plan plan = plan_pass<kIsFirst>(p, pass, first, budget_left, pass_chunks);
  const ChunkPartition partition{static_cast<uint32_t>(pass.chunk_bounds[plan.rows]),
                                 block_fraction};
  const bool is_last_pass = first + plan.rows == p.batch;

  Word collected = 0;
  if (partition.total > 0) {
    // No block may publish until the mailbox is clear, nor write a length until all have read it.
    // This barrier completes during the search, so scratch can come in any state at little cost.
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto planned = grid.barrier_arrive();
    const Span share = partition.share_of(blockIdx.x);
    search_share(p, pass, plan.rows, share);

    const bool exchanges = warp_is_among(max(plan.loaded, gridDim.x));
    AwaitedSlots awaited{};
    if (exchanges)
      awaited = find_awaited_slots(p, pass, plan, partition, P::kHasBudget && !is_last_pass);
    grid.barrier_wait(std::move(planned));
    if (warp_is_among(plan.loaded)) publish(pass, mailbox, share, plan.chunks);
    if (exchanges) collected = collect(pass, mailbox, awaited);
    __syncthreads();
    parity ^= 1;
  }

  write_pass(p, pass, plan, partition, first, budget_left, collected);
  if (is_last_pass) return {p.batch};
  if constexpr (P::kHasBudget)
    budget_left -= sum_warps(pass.warp_costs, (plan.loaded + kWarpSize - 1u) / kWarpSize);
  return {first + (is_exhausted(budget_left) ? plan.loaded : plan.rows), budget_left,
          min(pass_chunks, INT32_MAX / kPassGrowth) * kPassGrowth, parity};
}

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    draft_by_chunk(const P p, const uint32_t block_fraction) {
  __shared__ Pass<typename P::Text> pass;
  wait_for_earlier_kernels();
  // The first pass stands outside the loop, so that nothing is hoisted in front of it.
  Progress progress =
      run_pass<true>(p, pass, block_fraction, {0, p.threshold, kFirstPassChunks, 0});
  while (progress.first < p.batch) progress = run_pass<false>(p, pass, block_fraction, progress);
  if constexpr (P::kPadsToMax) {
    // Any pass and any block may have been the last to write a row.
    cooperative_groups::this_grid().sync();
    for (int64_t row = threadIdx.x * gridDim.x + blockIdx.x; row < p.batch;
         row += kThreads * gridDim.x) {
      pad_to_max(p, row);
    }
  }
}

constexpr int64_t kScratchBytes = 2 * sizeof(Mailbox);

inline int count_blocks(int64_t max_chunks, int multiprocessors) {
  const int64_t useful = std::min<int64_t>(max_chunks / kMinChunksPerBlock, multiprocessors);
  return static_cast<int>(std::clamp<int64_t>(useful, Mailbox::kMinBlocks, Mailbox::kMaxBlocks));
}

// No row has more than `row_chunks`.
template <class P>
cudaError_t launch_by_chunk(const P& p, int64_t row_chunks, int multiprocessors,
                            cudaStream_t stream) {
  const int blocks = count_blocks(p.batch * row_chunks, multiprocessors);
  return Launch(blocks, kThreads, 0, stream)
      .cooperative()(draft_by_chunk<P>, p, fraction_per_block(blocks));
}

}  // namespace fairlap::ngram::fused
