// Step 2 of gpu_fused: a block searches its share of chunks, and leaves each row's best in
// pass.best.
#pragma once

#include "pass.cuh"

namespace fairlap::ngram::fused {

// Chunks go first to the warps that hold no rows, so that the others can prepare the exchange.
__device__ inline int search_rank() {
  return kWarps - 1 - threadIdx.x / kWarpSize;
}

template <class P, class Pass>
__device__ void prefetch_chunk(const P& p, const Pass& pass, int rows, int number) {
  const int row = pass.find_row(rows, number);
  const auto text = pass.texts[row];
  const Chunk chunk = locate<P>(text, number - pass.chunks_of(row).begin);
  const int ends = count_ends(text, chunk.region), offset = lane_rank() * kLineTokens<P>;
  const int position = lowest_position(p, ends, chunk) + offset;
  if (offset < kChunkTokens<P> && 0 <= position && position < ends) {
    prefetch(text.tokens(chunk.region) + position);
  }
}

// Looks at the first chunk of each row in the share, because a full match there ends that row's
// search. Returns whether any of the share is left to search.
template <class P, class Pass>
__device__ bool probe_row_starts(const P& p, Pass& pass, int rows, Span share) {
  const int row = pass.find_row(rows, share.begin) + search_rank();
  bool open = false;
  if (row < rows && pass.chunks_of(row).begin < share.end) {
    open = !pass.chunks_of(row).empty() && search_chunk(p, pass.texts[row], 0, pass.best[row]);
    open |= search_rank() == kWarps - 1;  // there may be more rows than warps
  } else if (warp_rank() < kChunksPrefetchedInProbe) {
    prefetch_chunk(p, pass, rows, share.begin + warp_rank());
  }
  return __syncthreads_or(open);
}

template <class P, class Pass>
__device__ __forceinline__ void search_share(const P& p, Pass& pass, int rows, Span share) {
  // The hint keeps the probe's code off a small call's path, where each instruction miss counts.
  const bool is_long = __builtin_expect(share.end - share.begin > kProbedShareChunks, 0);
  if (is_long && !probe_row_starts(p, pass, rows, share)) return;
  int row = 0;
  Span chunks{};
  for (int chunk = share.begin + search_rank(); chunk < share.end;) {
    if (chunk >= chunks.end) {
      row = pass.find_row(rows, chunk);
      chunks = pass.chunks_of(row);
    }
    const auto text = pass.texts[row];
    const bool open = search_chunk(p, text, chunk - chunks.begin, pass.best[row]);
    chunk += open ? kWarps : (chunks.end - chunk + kWarps - 1u) / kWarps * kWarps;
  }
}

}  // namespace fairlap::ngram::fused
