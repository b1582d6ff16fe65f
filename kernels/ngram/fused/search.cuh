// Step 2 of gpu_fused: a block searches its run of chunks, and leaves each row's best in wave.best.
#pragma once

#include "wave.cuh"

namespace fairlap::ngram::fused {

// Chunks go first to the warps that hold no rows, so that the others can prepare the exchange.
__device__ inline int search_rank() {
  return kWarps - 1 - threadIdx.x / kWarpSize;
}

// Bit i is set where the lane's token i is the pattern's newest. `ends` counts from `tokens`.
__device__ inline unsigned find_hits(const Token* tokens, int ends, bool is_whole,
                                     Token pattern_token) {
  Token loaded[kTokensPerLane];
  unsigned valid = (1u << kTokensPerLane) - 1;
  if (is_whole) {
#pragma unroll
    for (int i = 0; i < kTokensPerLane; ++i) loaded[i] = __ldg(tokens + i * kWarpSize);
  } else {
    valid = (1u << (ends + kWarpSize - 1u) / kWarpSize) - 1;
#pragma unroll
    for (int i = 0; i < kTokensPerLane; ++i) {
      loaded[i] = i * kWarpSize < ends ? __ldg(tokens + i * kWarpSize) : 0;
    }
  }
  const Token newest = __shfl_sync(kAllLanes, pattern_token, 0);
  unsigned hits = 0;
#pragma unroll
  for (int i = 0; i < kTokensPerLane; ++i) hits |= loaded[i] == newest ? 1u << i : 0;
  return hits & valid;
}

// A warp offers the row a chunk's best match. Returns whether a later chunk could still do better.
__device__ inline bool search_chunk(const Problem& p, Wave& wave, int row, int chunk_in_row) {
  const Text text = wave.texts[row];
  const Chunk chunk = locate(text, chunk_in_row);
  const Word known = wave.best_of(row);
  if (__any_sync(kAllLanes, known >= best_possible(p, text, chunk))) return false;

  // Each lane loads a token of the pattern, which brings it into L1 for the extensions.
  const int longest = longest_pattern(p, text);
  const Token* newest = newest_token(p, text);
  const Token pattern_token = __ldg(newest - min(lane_rank(), longest - 1));
  const int own_first = chunk.first + lane_rank();
  const Token* tokens = text.tokens(chunk.region) + own_first;
  asm("" : "+l"(tokens));  // or the compiler rebuilds this address for each load
  const int ends = text.ends(chunk.region);
  unsigned hits =
      find_hits(tokens, ends - own_first, chunk.first + kChunkTokens <= ends, pattern_token);
  if (!__any_sync(kAllLanes, hits)) return true;

  int best_length = 0, best_end = 0;
  for (; hits && best_length < longest; hits &= hits - 1) {
    const int offset = (__ffs(hits) - 1) * kWarpSize;
    const int limit = min(longest, own_first + offset + 1);
    int length = 1;
    const Token *at = tokens + offset, *expected = newest;
    while (length < limit && __ldg(--at) == __ldg(--expected)) ++length;
    if (length > best_length) {
      best_length = length;
      best_end = own_first + offset;
    }
  }
  const int length = __reduce_max_sync(kAllLanes, best_length);
  const int end = __reduce_min_sync(kAllLanes, best_length == length ? best_end : INT32_MAX);
  const Word key = Match::at(length, chunk.region, end).key;
  if (lane_rank() == 0 && length >= p.min_ngram_size && key > known) wave.offer(row, key);
  return length < longest;
}

__device__ inline void prefetch_chunk(const Wave& wave, int rows, int number) {
  const int row = wave.find_row(rows, number);
  const Text text = wave.texts[row];
  const Chunk chunk = locate(text, number - wave.chunks_of(row).begin);
  const int position = chunk.first + lane_rank() * kLineTokens;
  if (position < min(chunk.first + kChunkTokens, text.ends(chunk.region))) {
    prefetch(text.tokens(chunk.region) + position);
  }
}

// Looks at the first chunk of each row that the run touches, since a full match there spares the
// whole row. Returns whether any of the run is left to search.
__device__ inline bool probe_row_starts(const Problem& p, Wave& wave, int rows, Span run) {
  const int row = wave.find_row(rows, run.begin) + search_rank();
  bool open = false;
  if (row < rows && wave.chunks_of(row).begin < run.end) {
    open = !wave.chunks_of(row).empty() && search_chunk(p, wave, row, 0);
    open |= search_rank() == kWarps - 1;  // there may be more rows than warps
  } else if (warp_rank() < kChunksPrefetchedInProbe) {
    prefetch_chunk(wave, rows, run.begin + warp_rank());
  }
  return __syncthreads_or(open);
}

__device__ inline void search_run(const Problem& p, Wave& wave, int rows, Span run) {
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
    const bool open = search_chunk(p, wave, row, chunk - chunks.begin);
    chunk += open ? kWarps : (chunks.end - chunk + kWarps - 1u) / kWarps * kWarps;
  }
}

}  // namespace fairlap::ngram::fused
