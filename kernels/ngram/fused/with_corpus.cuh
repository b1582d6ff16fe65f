// prompt_lookup with a corpus, in one cooperative launch. For each pass of up to 1024 rows:
//
// 1. Plan, and search the rows' own histories, as by_chunk.cuh does.
// 2. Each block searches an equal share of the corpus for all the rows, as corpus_search.h
//    describes. Its trie is in shared memory. Rows that do not fit there form further groups.
// 3. Every block has a match for every row, so they combine by an atomic maximum in global memory.
// 4. After a grid barrier, the rows are written.
#pragma once

#include "../corpus_search.h"
#include "by_chunk.cuh"

namespace fairlap::ngram::fused {

constexpr int kTilePlaces = kCorpusTokensPerLane * kWarpSize;  // a warp filters one tile at a time
constexpr int kRoundPlaces = kWarps * kTilePlaces;             // and the block one round
static_assert(kSamplePlaces % kTilePlaces == 0 && kRoundPlaces <= UINT16_MAX);
static_assert(PatternTrie<int>::kMaxDepth == kWarpSize && PatternTrie<int>::kMaxRows == kThreads);

// The places of a round that passed the filters. They are few, so they are gathered from the whole
// block, and their walks fill whole warps.
struct Candidates {
  int count;
  uint16_t offsets[kRoundPlaces];  // from the round's first place
};

// In whole tiles, so the last may end past the corpus.
__device__ inline Span corpus_share(int length, uint32_t block_fraction) {
  const ChunkPartition tiles{static_cast<uint32_t>(length + kTilePlaces - 1) / kTilePlaces,
                             block_fraction};
  const Span share = tiles.share_of(blockIdx.x);
  return {share.begin * kTilePlaces, share.end * kTilePlaces};
}

// The first lanes each ask for one line of the tile at `first`.
template <class P, class T>
__device__ void prefetch_tile(const P& p, const Corpus<T>& corpus, Span share, int first) {
  const int offset = lane_rank() * kLineTokens<P>;
  const int position = flip(p, corpus.length - 1, first + offset);
  if (offset < kTilePlaces && first < share.end && corpus.holds(position)) {
    prefetch(corpus.address(position));
  }
}

// A warp loads one pattern at a time, and asks for several before it stores any.
template <class Search>
__device__ __forceinline__ void load_patterns(Search& search) {
  auto& trie = search.trie;
  const int depth = lane_rank() + 1, rows = depth <= trie.depth() ? trie.rows() : 0;
#pragma unroll 1
  for (int first = threadIdx.x / kWarpSize; first < rows; first += kPatternsInFlight * kWarps) {
    decltype(search.pattern_token(0, 0)) tokens[kPatternsInFlight];
#pragma unroll
    for (int i = 0; i < kPatternsInFlight; ++i) {
      tokens[i] = search.pattern_token(min(first + i * kWarps, rows - 1), depth);
    }
#pragma unroll
    for (int i = 0; i < kPatternsInFlight; ++i) {
      if (first + i * kWarps < rows) trie.set_token(first + i * kWarps, depth, tokens[i]);
    }
  }
}

// The warp filters its tile of the round that begins at the place `round`.
template <class Search>
__device__ __forceinline__ void filter_tile(const Search& search, Span share, int round,
                                            Candidates& candidates) {
  const auto& corpus = search.corpus;
  const int first = round + threadIdx.x / kWarpSize * kTilePlaces, ends = corpus.length - 1;
  if (first >= share.end) return;
  prefetch_tile(search.p, corpus, share, first + kRoundPlaces);
  // The margin lets the tile be read back from its end with no wrapping.
  static_assert(corpus.kMarginWords > kTilePlaces + search.trie.kMaxDepth);
  const int end = search.p.prefers_last ? ends - first : min(first + kTilePlaces, ends);
  const int start = end - kTilePlaces + lane_rank();
  const auto* tokens = corpus.address(end) - kTilePlaces + lane_rank();
  asm("" : "+l"(tokens));  // or the compiler rebuilds this address for each load

  unsigned items = 0;
#pragma unroll
  for (int i = 0; i < kCorpusTokensPerLane; ++i) {
    items += search.trie.passes_coarse_filter(tokens + i * kWarpSize) << i;
  }
#pragma unroll 1
  while (items) {
    const int item = preferred_item(search.p, items);
    items ^= 1u << item;
    // A tile that ends with the corpus may begin before `first`.
    const int place = flip(search.p, ends, start + item * kWarpSize);
    if (search.trie.passes_fine_filter(tokens + item * kWarpSize) && place >= first) {
      candidates.offsets[atomicAdd(&candidates.count, 1)] = place - round;
    }
  }
}

// The sample is the first turn of the loop, so that its code is fetched from memory only once.
template <class Search>
__device__ __forceinline__ void search_corpus_share(Search& search, Span share,
                                                    Candidates& candidates) {
  const int row = thread_rank();
  int round = share.begin, count = min(kSamplePlaces, share.end - share.begin);
#pragma unroll 1
  for (bool is_sample = true;; is_sample = false) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += kThreads) {
      search.visit(round + (is_sample ? i : candidates.offsets[i]));
    }
    round += is_sample ? kSamplePlaces : kRoundPlaces;
    const bool is_last = round >= share.end;
    __syncthreads();
    if (row < search.trie.rows() && (is_sample || is_last)) {
      search.collect(row);
      if (!is_last) search.narrow(row, round);
    }
    if (threadIdx.x == 0) candidates.count = 0;
    __syncthreads();
    if (is_last) return;
    filter_tile(search, share, round, candidates);
    __syncthreads();
    count = candidates.count;
  }
}

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    draft_with_corpus(const __grid_constant__ P p, const uint32_t block_fraction,
                      const TrieShape group) {
  using T = typename P::Token;
  __shared__ Pass<History<T>> pass;
  __shared__ Candidates candidates;
  extern __shared__ __align__(kTrieAlignment) char trie_memory[];
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const Corpus<T> corpus = corpus_of(p);
  auto trie_address = static_cast<uint32_t>(__cvta_generic_to_shared(trie_memory));
  asm("" : "+r"(trie_address));  // or the compiler rebuilds it, slowly, at each step of a walk
  const int rank = thread_rank();

  for (unsigned first = 0; first < p.batch; first += kThreads) {
    // Two mailboxes take turns, because a slow block may still be reading the last pass's.
    Mailbox& mailbox = static_cast<Mailbox*>(p.scratch)[first / kThreads % 2];
    mailbox.clear();
    int64_t budget_left = p.threshold;
    const int rows = plan_pass<true>(p, pass, first, budget_left, kFirstPassChunks).rows;

    // The start of the share arrives while the trie is built.
    const Span share = corpus_share(corpus.length, block_fraction);
#pragma unroll 1
    for (int tile = threadIdx.x / kWarpSize; tile * kTilePlaces < kSamplePlaces + kRoundPlaces;
         tile += kWarps) {
      prefetch_tile(p, corpus, share, share.begin + tile * kTilePlaces);
    }

    cooperative_groups::grid_group::arrival_token cleared{};
#pragma unroll 1
    for (int row = 0; row < rows; row += group.rows) {
      const PatternTrie<T> trie(__cvta_shared_to_generic(trie_address),
                                {min(group.rows, rows - row), group.depth, group.filter_bits});
      CorpusSearch<T, Best, kMayBeLong<P>> search{p, corpus, trie, pass.texts + row,
                                                  pass.best + row};
      search.trie.clear(threadIdx.x, kThreads);
      load_patterns(search);
      __syncthreads();
      // Arriving holds up the first warp, which has least to do from here.
      if (row == 0) cleared = grid.barrier_arrive();
      if (rank < trie.rows()) search.trie.insert(rank);
      // Meanwhile the last warps, which get chunks first, begin on the rows' own histories.
      const ChunkPartition chunks{static_cast<uint32_t>(pass.chunk_bounds[rows]), block_fraction};
      if (row == 0) search_share(p, pass, rows, chunks.share_of(blockIdx.x));
      __syncthreads();
      search_corpus_share(search, share, candidates);
    }

    grid.barrier_wait(std::move(cleared));
    if (rank < rows && pass.best[rank].key)
      mailbox.raise(Mailbox::of_row(rank), pass.best[rank].key);
    grid.sync();
    if (rank < rows && rank % gridDim.x == blockIdx.x) {
      const Match match{mailbox.peek(Mailbox::of_row(rank))};
      write_item(p, first + rank, pass.texts[rank], match, &corpus);
    }
  }
}

// The fewest equal groups whose tries fit in `bytes`.
template <class P>
TrieShape largest_group(const P& p, size_t bytes) {
  const int rows = std::min(p.batch, kThreads);
  TrieShape group{rows, trie_depth(p)};
  // Some GPUs have under half an H100's shared memory, and the rows need it more.
  while (size_t{1} << group.filter_bits > bytes / 4) --group.filter_bits;
  for (int groups = 2; group.rows > 1 && PatternTrie<typename P::Token>::bytes(group) > bytes;
       ++groups) {
    group.rows = (rows - 1) / groups + 1;
  }
  return group;
}

// No row has more than `row_chunks`.
template <class P>
cudaError_t launch_with_corpus(const P& p, int64_t row_chunks, int multiprocessors,
                               cudaStream_t stream) {
  int device, free_bytes;
  cudaError_t status = cudaGetDevice(&device);
  if (status != cudaSuccess) return status;
  status = cudaDeviceGetAttribute(&free_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (status != cudaSuccess) return status;
  free_bytes -= sizeof(Pass<typename P::Text>) + sizeof(Candidates) + 2 * kTrieAlignment;
  // Always the most, so that calls on other threads cannot lower it before this launch.
  status = cudaFuncSetAttribute(draft_with_corpus<P>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                free_bytes);
  if (status != cudaSuccess) return status;

  TrieShape group = largest_group(p, free_bytes);
  const int64_t chunks = p.batch * row_chunks + p.options.corpus_slots / kChunkTokens<P>;
  const int blocks = count_blocks(chunks, multiprocessors);
  uint32_t block_fraction = fraction_per_block(blocks);
  void* arguments[] = {const_cast<P*>(&p), &block_fraction, &group};
  return cudaLaunchCooperativeKernel(draft_with_corpus<P>, blocks, kThreads, arguments,
                                     PatternTrie<typename P::Token>::bytes(group), stream);
}

}  // namespace fairlap::ngram::fused
