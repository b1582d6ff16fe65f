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
static_assert(kSamplePlaces <= kThreads && kSamplePlaces % kTilePlaces == 0);

// For each warp, the places of its tile that passed the filter.
using TileQueues = uint16_t[kWarps][kTilePlaces];

// Whole tiles. The last may hang over the corpus, where every position is a break.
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

template <class Search>
__device__ __forceinline__ void build_trie(Search& search) {
  auto& trie = search.trie;
  trie.clear(threadIdx.x, kThreads);
  // A warp loads a pattern. It asks for several before it stores any.
  const int depth = lane_rank() + 1;
  for (int first = threadIdx.x / kWarpSize; first < trie.rows();
       first += kPatternsInFlight * kWarps) {
    decltype(search.pattern_token(0, 0)) tokens[kPatternsInFlight];
#pragma unroll
    for (int i = 0; i < kPatternsInFlight; ++i) {
      tokens[i] =
          search.pattern_token(min(first + i * kWarps, trie.rows() - 1), min(depth, trie.depth()));
    }
#pragma unroll
    for (int i = 0; i < kPatternsInFlight; ++i) {
      const int row = first + i * kWarps;
      if (row < trie.rows() && depth <= trie.depth()) trie.set_token(row, depth, tokens[i]);
    }
  }
  __syncthreads();
  if (threadIdx.x < trie.rows()) trie.insert(threadIdx.x);
  __syncthreads();
}

// Visits the places of the tile at `first` that pass the filter.
template <class Search>
__device__ __forceinline__ void search_tile(Search& search, int first) {
  __shared__ TileQueues queues;
  uint16_t* queue = queues[threadIdx.x / kWarpSize];
  const auto& corpus = search.corpus;
  decltype(corpus[0]) tokens[kCorpusTokensPerLane], before[kCorpusTokensPerLane];
#pragma unroll
  for (int i = 0; i < kCorpusTokensPerLane; ++i) {
    const int position = flip(search.p, corpus.length - 1, first + i * kWarpSize + lane_rank());
    // Past the end any token will do, since `visit` ignores that place.
    const auto* token = corpus.address(smaller<uint32_t>(position, corpus.length - 1));
    tokens[i] = __ldg(token);
    before[i] = __ldg(token - 1);
  }
  // Queue the few that pass, so that their walks fill the warp.
  int queued = 0;
#pragma unroll
  for (int i = 0; i < kCorpusTokensPerLane; ++i) {
    const bool passes = search.trie.admits(tokens[i], before[i]);
    const unsigned lanes = __ballot_sync(kAllLanes, passes);
    if (passes) {
      queue[queued + __popc(lanes & ((1u << lane_rank()) - 1))] = i * kWarpSize + lane_rank();
    }
    queued += __popc(lanes);
  }
  __syncwarp();
#pragma unroll 1
  for (int next = lane_rank(); next < queued; next += kWarpSize) search.visit(first + queue[next]);
  __syncwarp();
}

template <class P, class Search>
__device__ __forceinline__ void search_group(const P& p, Search search, Span share) {
  build_trie(search);
  const bool has_row = threadIdx.x < search.trie.rows();
  const int sampled = min(share.begin + kSamplePlaces, share.end);
  if (share.begin + threadIdx.x < sampled) search.visit(share.begin + threadIdx.x);
  // A loop of at most two turns, so that `collect` is fetched from memory once.
#pragma unroll 1
  for (bool is_done = sampled == share.end;; is_done = true) {
    __syncthreads();
    if (has_row) search.collect(threadIdx.x);
    if (has_row && !is_done) search.narrow(threadIdx.x, sampled);
    __syncthreads();
    if (is_done) return;
    constexpr int kStep = kWarps * kTilePlaces;
    for (int first = sampled + threadIdx.x / kWarpSize * kTilePlaces; first < share.end;
         first += kStep) {
      prefetch_tile(p, search.corpus, share, first + kTilesPrefetched * kStep);
      search_tile(search, first);
    }
  }
}

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    draft_with_corpus(const __grid_constant__ P p, const uint32_t block_fraction,
                      const int group_rows) {
  using T = typename P::Token;
  __shared__ Pass<History<T>> pass;
  extern __shared__ __align__(16) char trie_memory[];
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const Corpus<T> corpus = corpus_of(p);
  auto trie_address = static_cast<uint32_t>(__cvta_generic_to_shared(trie_memory));
  asm("" : "+r"(trie_address));  // or the compiler rebuilds it, slowly, at each step of a walk
  const int rank = thread_rank();

  for (unsigned first = 0; first < p.batch; first += kThreads) {
    // Passes alternate between two, because a slow block may still be reading the last one.
    Mailbox& mailbox = static_cast<Mailbox*>(p.scratch)[first / kThreads % 2];
    mailbox.clear();
    int64_t budget_left = p.threshold;
    const int rows = plan_pass<true>(p, pass, first, budget_left, kFirstPassChunks).rows;
    auto cleared = grid.barrier_arrive();

    // The start of the corpus arrives while the histories are searched.
    const Span share = corpus_share(corpus.length, block_fraction);
    for (int tile = threadIdx.x / kWarpSize;
         tile < kSamplePlaces / kTilePlaces + kTilesPrefetched * kWarps; tile += kWarps) {
      prefetch_tile(p, corpus, share, share.begin + tile * kTilePlaces);
    }
    const ChunkPartition chunks{static_cast<uint32_t>(pass.chunk_bounds[rows]), block_fraction};
    search_share(p, pass, rows, chunks.share_of(blockIdx.x));

    for (int row = 0; row < rows && !share.empty(); row += group_rows) {
      const PatternTrie<T> trie(__cvta_shared_to_generic(trie_address), min(group_rows, rows - row),
                                trie_depth(p));
      using Search = CorpusSearch<T, Best, kMayBeLong<P>>;
      search_group(p, Search{p, corpus, trie, pass.texts + row, pass.best + row}, share);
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

// No row has more than `row_chunks`.
template <class P>
cudaError_t launch_with_corpus(const P& p, int64_t row_chunks, int multiprocessors,
                               cudaStream_t stream) {
  using Trie = PatternTrie<typename P::Token>;
  int device, trie_bytes;
  cudaError_t status = cudaGetDevice(&device);
  if (status != cudaSuccess) return status;
  status = cudaDeviceGetAttribute(&trie_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (status != cudaSuccess) return status;
  trie_bytes -= sizeof(Pass<typename P::Text>) + sizeof(TileQueues) + alignof(std::max_align_t);
  status = cudaFuncSetAttribute(draft_with_corpus<P>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                trie_bytes);
  if (status != cudaSuccess) return status;

  const int depth = trie_depth(p), rows = std::min(p.batch, kThreads);
  int group_rows = rows;
  for (int groups = 2; Trie::bytes(group_rows, depth) > static_cast<size_t>(trie_bytes); ++groups) {
    group_rows = (rows - 1) / groups + 1;
  }
  const int blocks = count_blocks(p.batch * row_chunks + p.options.corpus_slots / kChunkTokens<P>,
                                  multiprocessors);
  uint32_t block_fraction = fraction_per_block(blocks);
  void* arguments[] = {const_cast<P*>(&p), &block_fraction, &group_rows};
  return cudaLaunchCooperativeKernel(draft_with_corpus<P>, blocks, kThreads, arguments,
                                     Trie::bytes(group_rows, depth), stream);
}

}  // namespace fairlap::ngram::fused
