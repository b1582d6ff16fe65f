// How a warp searches its part of a stage, which is a share's sample or the rest of it. It filters
// a tile at a time, and queues the few places that pass, so that their walks fill the warp. It
// waits for no other warp.
#pragma once

#include <cuda/ptx>

#include "../corpus_search.h"
#include "pass.cuh"

namespace fairlap::ngram::fused {

// A warp loads a window of tokens. A lane holds consecutive ones, so that it needs only one hash
// from another lane. The tile is what remains after the window loses up to 3 tokens to the
// alignment of its vector loads, and 7 to the start of the first hash.
constexpr int kVectorBytes = sizeof(uint4);
constexpr int kWindowTokens = kCorpusTokensPerLane * kWarpSize;
constexpr int kTilePlaces =
    kWindowTokens - (kVectorBytes / sizeof(int32_t) - 1) - (PatternFilter::kDepth - 1);
constexpr int kRoundPlaces = kWarps * kTilePlaces;  // a tile for each warp

struct Stage : Span {
  Span share;

  __device__ static Stage sample_of(Span share) {
    return {{share.begin, min(share.begin + kSamplePlaces, share.end)}, share};
  }
  __device__ Stage rest() const { return {{end, share.end}, share}; }
  __device__ bool is_sample() const { return begin == share.begin; }
  __device__ bool is_last() const { return end == share.end; }
};

// The first lanes each ask for one line of the tile at `first`.
template <class P, class T>
__device__ void prefetch_tile(const P& p, const Corpus<T>& corpus, Span share, int first) {
  const int offset = lane_rank() * kLineTokens<P>;
  const int position = flip(p, corpus.ends(), first + offset);
  if (offset < kTilePlaces && first < share.end && corpus.holds(position)) {
    prefetch(corpus.address(position));
  }
}

// A lane's part of a window. Bit i of `items` is set if position `start + i * step` needs a walk.
struct Candidates {
  int start, step;
  unsigned items;
};

// The rest of the window may pass too, which costs a walk and changes no result.
template <class Search>
__device__ __forceinline__ Candidates filter_tile(const Search& search, int first) {
  using T = typename Search::Token;
  constexpr int kItems = kCorpusTokensPerLane;
  const Corpus<T>& corpus = search.corpus;
  // The margin lets the window be read back from its end with no wrapping.
  static_assert(corpus.kMarginWords >= kWindowTokens);
  const int end = search.tile_end(first, kTilePlaces);
  const T* last = corpus.address(end);
  const int alignment = -reinterpret_cast<uintptr_t>(last) % kVectorBytes / sizeof(T);
  const int offset = alignment - kWindowTokens + lane_rank() * kItems;

  alignas(kVectorBytes) T tokens[kItems];
#pragma unroll
  for (int i = 0; i < sizeof tokens / kVectorBytes; ++i) {
    const uint4 vector = __ldg(reinterpret_cast<const uint4*>(last + offset) + i);
    memcpy(tokens + i * kVectorBytes / sizeof(T), &vector, kVectorBytes);
  }

  uint32_t hashes[kItems] = {};
  PatternFilter::Lengths lengths[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) lengths[i] = PatternFilter::kAllLengths;
#pragma unroll 1
  for (PatternFilter::Lengths settled = 0;;) {
    const uint32_t before = __shfl_up_sync(kAllLanes, hashes[kItems - 1], 1);
    PatternFilter::Lengths in_lane = 0;
#pragma unroll
    for (int i = kItems - 1; i >= 0; --i) {
      hashes[i] = hash_on(i > 0 ? hashes[i - 1] : before, tokens[i]);
      // The fewer lanes read, the fewer bank conflicts.
      if (lengths[i] > settled) lengths[i] = search.filter.sift(lengths[i], settled, hashes[i]);
      in_lane |= lengths[i];
    }
    settled = 2 * settled + 1;
    if (__popc(__ballot_sync(kAllLanes, in_lane > settled)) <= kOpenLanesWalked) break;
  }

  unsigned items = 0;
#pragma unroll
  for (int i = 0; i < kItems; ++i) items |= lengths[i] ? 1u << i : 0;
  if (__reduce_add_sync(kAllLanes, __popc(items)) <= kWindowTokens / 2) {
    return {end + offset, 1, items};
  }
  // Walking all is then faster, because neighbouring lanes can read neighbouring tokens.
  return {end + alignment - kWindowTokens + lane_rank(), kWarpSize, (1u << kItems) - 1};
}

// A warp's places that await their walk, in shared memory.
using PlaceQueue = int[2 * kWarpSize];

// The sample, which has no filter, starts in the first warps' queues. So both stages share one copy
// of the walk, and its code is fetched from memory only once.
template <class Search>
__device__ __forceinline__ void search_stage(Search& search, Stage stage, PlaceQueue& queue) {
  static_assert(kSamplePlaces <= kThreads);
  int tile = stage.is_sample() ? stage.end : stage.begin + threadIdx.x / kWarpSize * kTilePlaces;
  const int warp_begin = stage.begin + threadIdx.x - lane_rank();
  int queued = stage.is_sample() ? clamp_length(stage.end - warp_begin, kWarpSize) : 0;
  queue[lane_rank()] = stage.begin + threadIdx.x;
  Candidates found{};
#pragma unroll 1
  for (;;) {
    __syncwarp();
    const unsigned lanes = __ballot_sync(kAllLanes, found.items);
    if (queued < kWarpSize && lanes) {
      if (found.items) {
        const int item = preferred_item(search.p, found.items);
        found.items ^= 1u << item;
        queue[queued + __popc(lanes & cuda::ptx::get_sreg_lanemask_lt())] =
            flip(search.p, search.corpus.ends(), found.start + item * found.step);
      }
      queued += __popc(lanes);
    } else if (queued < kWarpSize && tile < stage.end) {
      prefetch_tile(search.p, search.corpus, stage.share, tile + kRoundPlaces);
      found = filter_tile(search, tile);
      tile += kRoundPlaces;
    } else if (queued > 0) {
      if (lane_rank() < queued) search.visit(queue[queued - 1 - lane_rank()]);
      queued = max(queued - kWarpSize, 0);
    } else {
      return;
    }
  }
}

}  // namespace fairlap::ngram::fused
