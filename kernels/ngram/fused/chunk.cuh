// The search core: a warp looks for every n at once in a chunk, which is 2 KB of a row.
//
// The chunk is loaded once, and stays in registers. Comparing all of it with one token of the
// pattern gives each lane a mask, and one shuffle moves the masks by that token's depth. The warp
// goes deeper while any position survives. So the cost grows with the length of the best match in
// the chunk and not with the number of hits, and no hit leads to another load.
//
// Once a row has a match only a longer one matters. The depth that it must reach is tried first,
// which ends most chunks of text, and a near miss at every position, after one comparison.
#pragma once

#include "../../common/warp.cuh"
#include "../match.h"
#include "tuning.cuh"

namespace fairlap::ngram::fused {

template <class P>
constexpr int kChunkTokens = kWarpSize * kBytesPerLane / sizeof(typename P::Token);
template <class P>
constexpr int kLineTokens = kLineBytes / sizeof(typename P::Token);

using Word = unsigned long long;

// Marks a call whose pattern may be too long for a warp to hold. That has kernels of its own,
// because its code would cost every other call registers and instruction misses.
template <class P>
struct LongPattern : P {};
template <class P>
constexpr bool kMayBeLong = false;
template <class P>
constexpr bool kMayBeLong<LongPattern<P>> = true;

template <class P, class Launch>
cudaError_t with_pattern_type(const P& p, Launch launch) {
  return p.max_ngram_size > kWarpSize ? launch(LongPattern<P>{p}) : launch(p);
}

// A row's best Match so far, in shared memory.
struct Best {
  Word key;

  // Other warps may be raising it. An old value costs time and changes no result.
  __device__ Word peek() const { return *static_cast<const volatile Word*>(&key); }
  __device__ void offer(Word other) { atomicMax(&key, other); }
};

struct Chunk {
  Region region;
  int first;  // the first of its kChunkTokens places
};

template <class P>
__device__ int count_chunks(const typename P::Text& text, Region region) {
  return (count_ends(text, region) + kChunkTokens<P> - 1u) / kChunkTokens<P>;
}

// A row's chunks are numbered from the best place to the worst.
template <class P>
__device__ Chunk locate(const typename P::Text& text, int chunk_in_row) {
  const int chunk_in_history = chunk_in_row - count_chunks<P>(text, kPrompt);
  const bool in_prompt = P::Text::kRegions == 1 || chunk_in_history < 0;
  return {in_prompt ? kPrompt : kHistory,
          (in_prompt ? chunk_in_row : chunk_in_history) * kChunkTokens<P>};
}

// Negative where the chunk hangs over the start of its region.
template <class P>
__device__ int lowest_position(const P& p, int ends, Chunk chunk) {
  return p.prefers_last ? ends - chunk.first - kChunkTokens<P> : chunk.first;
}

// A lane's part of a chunk, and of the 32 tokens before it. Its item i is at `start + 32 * i`.
template <class T>
struct Window {
  static constexpr int kItems = kBytesPerLane / sizeof(T) + 1;

  T items[kItems];
  unsigned loaded;  // a bit an item
  int start;

  // No occurrence reaches more than `reach` tokens before the chunk.
  __device__ Window(const T* tokens, int lowest, int ends, int reach)
      : start(lowest - kWarpSize + lane_rank()) {
    tokens += start;
    asm("" : "+l"(tokens));  // or the compiler rebuilds this address for each load
    loaded = start >= 0 && start >= lowest - reach;
    items[0] = loaded ? __ldg(tokens) : 0;
    if (lowest >= 0 && lowest + (kItems - 1) * kWarpSize <= ends) {
      loaded |= (1u << kItems) - 2;
#pragma unroll
      for (int i = 1; i < kItems; ++i) items[i] = __ldg(tokens + i * kWarpSize);
    } else {
      loaded |= items_before(ends) & ~items_before(0) & ~1u;
#pragma unroll
      for (int i = 1; i < kItems; ++i)
        items[i] = loaded >> i & 1 ? __ldg(tokens + i * kWarpSize) : 0;
    }
  }

  // Bit i is set where `token` stands `depth` before item i. `depth` is under 32.
  __device__ unsigned preceded_by(T token, int depth) const {
    unsigned equal = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) equal |= items[i] == token ? 1u << i : 0;
    return __shfl_sync(kAllLanes, equal & loaded, lane_rank() - depth) << (lane_rank() < depth);
  }

 private:
  __device__ unsigned items_before(int position) const {
    return (1u << min(max(position - start + kWarpSize - 1, 0) / kWarpSize, kItems)) - 1;
  }
};

template <class P>
__device__ int preferred_item(const P& p, unsigned items) {
  return p.prefers_last ? 31 - __clz(items) : __ffs(items) - 1;
}

// The lane's `items` agree with a long pattern's newest 32 tokens, and are followed further in
// memory. Returns the best length, and narrows `items` to the one that has it.
template <class P, class T>
__device__ int extend(const P& p, const T* tokens, const T* newest, int start, int needed,
                      int longest, unsigned& items) {
  int best = 0;
  for (unsigned left = items; left && needed <= longest;) {
    const int item = preferred_item(p, left), at = start + item * kWarpSize;
    left ^= 1u << item;
    const int limit = min(longest, at + 1);
    if (limit < needed || tokens[at + 1 - needed] != newest[1 - needed]) continue;
    int length = kWarpSize;
#pragma unroll 1
    while (length < limit && tokens[at - length] == newest[-length]) ++length;
    if (length >= needed) {
      best = length;
      needed = length + 1;
      items = 1u << item;
    }
  }
  return best;
}

// Offers the chunk's best match to `best`. Returns whether a later chunk could still do better.
template <class P>
__device__ __forceinline__ bool search_chunk(const P& p, const typename P::Text& text,
                                             int chunk_in_row, Best& best) {
  using T = typename P::Token;
  const Chunk chunk = locate<P>(text, chunk_in_row);
  const int longest = longest_pattern(p, text),
            held = kMayBeLong<P> ? min(longest, kWarpSize) : longest;
  const int needed = __reduce_max_sync(
      kAllLanes, length_to_beat(p, Match{best.peek()}, chunk.region, chunk.first));
  if (needed > longest) return false;

  const T* tokens = text.tokens(chunk.region);
  const T* newest = newest_token(p, text);
  const T pattern = __ldg(newest - min(lane_rank(), held - 1));  // lane d holds depth d
  const int ends = count_ends(text, chunk.region);
  const Window<T> window(tokens, lowest_position(p, ends, chunk), ends, held - 1);

  unsigned alive = window.loaded & ~1u;
  const int least = min(needed, held);
  int length = least > 1 ? -1 : 0;  // the turn before 0 is the one at the needed depth
#pragma unroll 1
  for (; length < held; ++length) {
    const int depth = length < 0 ? least - 1 : length;
    const T token = __shfl_sync(kAllLanes, pattern, depth);
    const unsigned survivors = alive & window.preceded_by(token, depth);
    if (!__any_sync(kAllLanes, survivors)) break;
    alive = survivors;
  }
  if (length < least) return true;

  if (kMayBeLong<P> && length == kWarpSize) {
    const int own = extend(p, tokens, newest, window.start, needed, longest, alive);
    length = __reduce_max_sync(kAllLanes, own);
    if (length == 0) return true;
    if (own < length) alive = 0;
  }
  const int position = window.start + preferred_item(p, alive) * kWarpSize;
  const int place = __reduce_min_sync(kAllLanes, alive ? flip(p, ends, position) : INT32_MAX);
  if (lane_rank() == 0) best.offer(Match::at(length, chunk.region, place).key);
  return length < longest;
}

}  // namespace fairlap::ngram::fused
