// Step 1 of gpu_fused: which rows this pass searches, and how their chunks are numbered.
#pragma once

#include "pass.cuh"

namespace fairlap::ngram::fused {

struct Plan {
  // The same in every thread. Each count is a prefix of the one before.
  int loaded;  // rows whose lengths were read
  int rows;    // of those, the ones searched
  int funded;  // of those, the ones that the budget is sure to grant all that they request
  // Of the thread's own row.
  int cap, charge, base;
  Span chunks;  // empty, and past all others, if the row is not searched
};

// Memory would idle during the plan. No length is known yet, but a row's start is its likeliest
// part to be valid.
template <class P>
__device__ void prefetch_row_starts(const P& p) {
  const int own_line = threadIdx.x - (kThreads - kLinesPrefetchedInPlan);
  if (own_line < 0) return;
  const unsigned line = blockIdx.x * kLinesPrefetchedInPlan + own_line;
  const unsigned lines_per_row = gridDim.x * kLinesPrefetchedInPlan / p.batch + 1;
  const int row = line / lines_per_row, position = line % lines_per_row * kLineTokens<P>;
  if (row < p.batch && position < p.prompts.width) prefetch(row_start(p, row) + position);
}

// Plans the pass that begins at row `first`. The first pass also charges for the active rows.
template <bool kIsFirst, class P, class Pass>
__device__ __forceinline__ Plan plan_pass(const P& p, Pass& pass, int first, int64_t& budget_left,
                                          int pass_chunks) {
  constexpr int kCostLimit = INT32_MAX / kThreads;
  const int rank = thread_rank();
  const int loaded = min(p.batch - first, kThreads);
  RowOf<typename P::Text> row{};
  bool active = false;
  Span chunks{};
  int max_cost = 0, max_spent = 0;  // if every row drafts its whole cap
  if (warp_is_among(loaded)) {
    if (rank < loaded) {
      if constexpr (P::kHasBudget) active = is_active(p, first + rank);
      row = load_row(p, first + rank);
    }
    int count = 0;
    if (row.cap > 0) {
      count = count_chunks<P>(row.text, kPrompt) + count_chunks<P>(row.text, kHistory);
      // About one block asks for each row's pattern.
      if ((rank - blockIdx.x) % 128 == 0) prefetch(newest_token(p, row.text));
    }
    pass.texts[rank] = row.text;
    pass.best[rank] = {};
    chunks.end = scan_within_warp(count, pass.warp_chunks);
    chunks.begin = chunks.end - count;
    if constexpr (P::kHasBudget) {
      max_cost = min(static_cast<unsigned>(row.charge) + row.cap, kCostLimit);
      max_spent = scan_within_warp(max_cost, pass.warp_max_costs);
    }
  }
  if constexpr (kIsFirst) prefetch_row_starts(p);
  if constexpr (kIsFirst && P::kHasBudget) {
    budget_left -= __syncthreads_count(active);
#pragma unroll 1
    for (unsigned counted = kThreads; counted < p.batch; counted += kThreads) {
      budget_left -= __syncthreads_count(counted + rank < p.batch && is_active(p, counted + rank));
    }
  } else {
    __syncthreads();
  }

  bool joins = false, is_funded = false;
  if (warp_is_among(loaded)) {
    if (rank >= kWarpSize) {
      const int before = sum_warps(pass.warp_chunks, warp_rank());
      chunks = {chunks.begin + before, chunks.end + before};
      if constexpr (P::kHasBudget) max_spent += sum_warps(pass.warp_max_costs, warp_rank());
    }
    if (rank == 0) pass.chunk_bounds[0] = 0;
    pass.chunk_bounds[rank + 1] = chunks.end;
    const int risked = chunks.begin < pass_chunks ? 0 : max_spent - max_cost;
    joins = rank < loaded && !is_exhausted(budget_left - risked);
    // Under this limit no cost has been cut short.
    is_funded =
        rank < loaded && !is_exhausted(smaller<int64_t>(budget_left, kCostLimit) - max_spent);
    if (!joins) chunks = {INT32_MAX, INT32_MAX};
  }
  const int rows = __syncthreads_count(joins);
  const int funded = P::kHasBudget ? __syncthreads_count(is_funded) : rows;
  return {loaded, rows, funded, row.cap, row.charge, row.base, chunks};
}

}  // namespace fairlap::ngram::fused
