// N-gram drafting in one launch, with one pass over the tokens for all n.
//
// The grid is one block a multiprocessor, and takes the batch in waves of up to 1024 rows. Nearly
// every call is one wave, of four steps:
//
// 1. Plan. Every block loads every row's lengths and numbers the rows' chunks of 2 KB.
//    Rows that the budget may starve are left for a later wave, which seldom has to search them.
// 2. Search. Each block takes an equal run of chunks, whatever rows they belong to. A warp takes
//    a chunk at a time, as chunk.cuh describes.
// 3. Exchange. Blocks publish their rows' best matches, and collect those that they need.
// 4. Settle. A block scans the wants for the grants, and writes the rows that begin in its run.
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
  int64_t spare;
  int allowance;
  int mailbox;  // exchanges alternate between two: a slow block may still be reading the last one
};

// Loads the first wanted tokens before the grant is known, so that they arrive during the scan.
template <class Token>
struct DraftCopy {
  const Token* from;
  Token first[kCopiesInFlight];

  __device__ DraftCopy(const Token* from, int wanted) : from(from) {
#pragma unroll
    for (int i = 0; i < kCopiesInFlight; ++i) first[i] = i < wanted ? __ldg(from + i) : 0;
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
template <class P, class Wave>
__device__ __forceinline__ void settle(const P& p, Wave& wave, const Plan& plan, Deal deal,
                                       int first, int64_t spare, Word collected) {
  const int rank = thread_rank();
  // With the budget sure to last, the rows before make no difference.
  const bool scans = P::kHasBudget && first + plan.funded < p.batch;
  if (!warp_is_among(plan.loaded)) {
    // Unlike __syncthreads, this barrier may be reached from two places.
    if (scans) __barrier_sync(0);
    return;
  }
  // A row that was not searched gets its length without drafts, which a later wave may raise.
  const bool is_ours = rank < plan.loaded && (plan.chunks.begin < deal.total
                                                  ? deal.run_of(blockIdx.x).holds(plan.chunks.begin)
                                                  : blockIdx.x == gridDim.x - 1);
  const RowOf<typename P::Text> row{wave.texts[rank], plan.cap, plan.charge, plan.base};
  const auto draft = draft_after(p, row, Match{max(collected, wave.best[rank].key)});
  const DraftCopy copy(draft.tokens, is_ours ? draft.want : 0);

  int granted = draft.want;
  if (scans) {
    const int64_t cost = rank < plan.rows ? int64_t{plan.charge} + draft.want : 0;
    int64_t spent = scan_within_warp(cost, wave.warp_costs);
    __barrier_sync(0);
    if (rank >= kWarpSize) spent += sum_warps(wave.warp_costs, warp_rank());
    granted = grant(draft.want, spare - spent + draft.want);
  }
  if (!is_ours) return;
  finish_row(p, first + rank, plan.base, granted);
  copy.store(p.draft_tokens[first + rank] + plan.base, granted);
}

template <bool kIsFirst, class P, class Wave>
__device__ __forceinline__ Progress run_wave(const P& p, Wave& wave, uint32_t block_share,
                                             Progress progress) {
  auto [first, spare, allowance, parity] = progress;
  Mailbox& mailbox = static_cast<Mailbox*>(p.scratch)[parity];
  mailbox.clear();

  const Plan plan = plan_wave<kIsFirst>(p, wave, first, spare, allowance);
  const Deal deal{static_cast<uint32_t>(wave.chunk_bounds[plan.rows]), block_share};
  const bool is_last_wave = first + plan.rows == p.batch;

  Word collected = 0;
  if (deal.total > 0) {
    // No block may publish until the mailbox is clear, nor write a length until all have read it.
    // This barrier completes during the search, so scratch can come in any state at little cost.
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto planned = grid.barrier_arrive();
    const Span run = deal.run_of(blockIdx.x);
    search_run(p, wave, plan.rows, run);

    const bool exchanges = warp_is_among(max(plan.loaded, gridDim.x));
    Interest interest{};
    if (exchanges) interest = find_interest(p, wave, plan, deal, P::kHasBudget && !is_last_wave);
    grid.barrier_wait(std::move(planned));
    if (warp_is_among(plan.loaded)) publish(wave, mailbox, run, plan.chunks);
    if (exchanges) collected = collect(wave, mailbox, interest);
    __syncthreads();
    parity ^= 1;
  }

  settle(p, wave, plan, deal, first, spare, collected);
  if (is_last_wave) return {p.batch};
  if constexpr (P::kHasBudget)
    spare -= sum_warps(wave.warp_costs, (plan.loaded + kWarpSize - 1u) / kWarpSize);
  return {first + (is_starved(spare) ? plan.loaded : plan.rows), spare,
          min(allowance, INT32_MAX / kAllowanceGrowth) * kAllowanceGrowth, parity};
}

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    draft_in_waves(const P p, const uint32_t block_share) {
  __shared__ Wave<typename P::Text> wave;
  // The first wave stands outside the loop, so that nothing is hoisted in front of it.
  Progress progress = run_wave<true>(p, wave, block_share, {0, p.threshold, kFirstAllowance, 0});
  while (progress.first < p.batch) progress = run_wave<false>(p, wave, block_share, progress);
}

constexpr int64_t kScratchBytes = 2 * sizeof(Mailbox);

// No row has more than `row_chunks`.
template <class P>
cudaError_t launch_in_waves(const P& p, int64_t row_chunks, int multiprocessors,
                            cudaStream_t stream) {
  const int64_t useful = p.batch * row_chunks / kMinChunksPerBlock;
  const int blocks = static_cast<int>(std::clamp<int64_t>(
      std::min<int64_t>(useful, multiprocessors), Mailbox::kMinBlocks, Mailbox::kMaxBlocks));
  uint32_t block_share = UINT32_MAX / blocks + 1;
  void* arguments[] = {const_cast<P*>(&p), &block_share};
  return cudaLaunchCooperativeKernel(draft_in_waves<P>, blocks, kThreads, arguments, 0, stream);
}

}  // namespace fairlap::ngram::fused
