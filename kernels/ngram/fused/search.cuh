// Step 2 of gpu_fused: a block searches its run of chunks, and leaves each row's best in wave.best.
#pragma once

#include "wave.cuh"

namespace fairlap::ngram::fused {

// Chunks go first to the warps that hold no rows, so that the others can prepare the exchange.
__device__ inline int search_rank() {
  return kWarps - 1 - threadIdx.x / kWarpSize;
}

template <class P, class Wave>
__device__ void prefetch_chunk(const P& p, const Wave& wave, int rows, int number) {
  const int row = wave.find_row(rows, number);
  const auto text = wave.texts[row];
  const Chunk chunk = locate<P>(text, number - wave.chunks_of(row).begin);
  const int ends = count_ends(text, chunk.region), offset = lane_rank() * kLineTokens<P>;
  const int position = lowest_position(p, ends, chunk) + offset;
  if (offset < kChunkTokens<P> && 0 <= position && position < ends) {
    prefetch(text.tokens(chunk.region) + position);
  }
}

// Looks at the first chunk of each row that the run touches, since a full match there spares the
// whole row. Returns whether any of the run is left to search.
template <class P, class Wave>
__device__ bool probe_row_starts(const P& p, Wave& wave, int rows, Span run) {
  const int row = wave.find_row(rows, run.begin) + search_rank();
  bool open = false;
  if (row < rows && wave.chunks_of(row).begin < run.end) {
    open = !wave.chunks_of(row).empty() && search_chunk(p, wave.texts[row], 0, wave.best[row]);
    open |= search_rank() == kWarps - 1;  // there may be more rows than warps
  } else if (warp_rank() < kChunksPrefetchedInProbe) {
    prefetch_chunk(p, wave, rows, run.begin + warp_rank());
  }
  return __syncthreads_or(open);
}

template <class P, class Wave>
__device__ __forceinline__ void search_run(const P& p, Wave& wave, int rows, Span run) {
  // The hint keeps the probe's code off a small call's path, where each instruction miss counts.
  const bool is_long = __builtin_expect(run.end - run.begin > kProbedRunChunks, 0);
  if (is_long && !probe_row_starts(p, wave, rows, run)) return;
  int row = 0;
  Span chunks{};
  for (int chunk = run.begin + search_rank(); chunk < run.end;) {
    if (chunk >= chunks.end) {
      row = wave.find_row(rows, chunk);
      chunks = wave.chunks_of(row);
    }
    const auto text = wave.texts[row];
    const bool open = search_chunk(p, text, chunk - chunks.begin, wave.best[row]);
    chunk += open ? kWarps : (chunks.end - chunk + kWarps - 1u) / kWarps * kWarps;
  }
}

}  // namespace fairlap::ngram::fused
