// prompt_lookup with one block per row. With no budget, rows are independent, so blocks never
// communicate. It suits rows that a block can get through in a few loads.
#pragma once

#include "pass.cuh"

namespace fairlap::ngram::fused {

template <class P>
__global__ void __launch_bounds__(kThreads, 1) draft_by_row(const P p, const int prefetched_lines) {
  __shared__ Best best;
  // Memory would idle until the length arrives.
  if (threadIdx.x < prefetched_lines)
    prefetch(row_start(p, blockIdx.x) + threadIdx.x * kLineTokens<P>);
  const auto row = load_row(p, blockIdx.x);
  if (threadIdx.x == 0) best = {};
  __syncthreads();

  const int chunks = row.cap > 0 ? count_chunks<P>(row.text, kPrompt) : 0;
  int chunk = threadIdx.x / kWarpSize;
  while (chunk < chunks && search_chunk(p, row.text, chunk, best)) chunk += blockDim.x / kWarpSize;
  __syncthreads();

  if constexpr (P::kHasOptions) {
    if (threadIdx.x == 0) write_item(p, blockIdx.x, row.text, Match{best.key});
  } else {
    const auto draft = draft_after(p, row, Match{best.key});
    if (threadIdx.x == 0) p.counts[blockIdx.x] = draft.requested;
#pragma unroll 1
    for (unsigned slot = threadIdx.x; slot < p.draft_tokens.width; slot += blockDim.x) {
      p.draft_tokens[blockIdx.x][slot] =
          slot < draft.requested ? __ldg(draft.tokens + slot) : p.pad;
    }
  }
}

}  // namespace fairlap::ngram::fused
