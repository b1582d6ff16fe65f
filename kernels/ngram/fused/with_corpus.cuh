// prompt_lookup with a corpus, in one cooperative launch. For each pass of up to 1024 rows:
//
// 1. Plan, and search the rows' own histories, as by_chunk.cuh does.
// 2. Each block searches an equal share of the corpus for all the rows, as corpus_search.h
//    describes. Its trie is in shared memory. Rows that do not fit there form further groups.
// 3. Every block has a match for every row, so they combine by an atomic maximum in global memory.
//    The matches of step 1 go there at once, because they narrow the other blocks' filters.
// 4. After a grid barrier, the rows are written.
#pragma once

#include "by_chunk.cuh"
#include "corpus_stage.cuh"

namespace fairlap::ngram::fused {

static_assert(PatternTrie<int>::kMaxDepth == kWarpSize && PatternTrie<int>::kMaxRows == kThreads);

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

// `first_slot` is the mailbox's for the group's first row.
template <class Search>
__device__ __forceinline__ void search_corpus_share(Search& search, Span share, PlaceQueue& queue,
                                                    Mailbox& mailbox, int first_slot) {
  const int row = thread_rank();
  const bool has_row = row < search.trie.rows();
  Word known = 0;
#pragma unroll 1
  for (Stage stage = Stage::sample_of(share);; stage = stage.rest()) {
    search_stage(search, stage, queue);
    // No block waits for another here. A match that comes late costs time and changes no result.
    if (has_row && stage.is_sample()) known = mailbox.peek(first_slot + row);
    __syncthreads();
    if (has_row) {
      search.collect(row);
      Word& best = search.best[row].key;
      best = max(best, known);
      if (!stage.is_last()) search.narrow(row, stage.end);
      if (stage.is_last() && best > known) mailbox.raise(first_slot + row, best);
    }
    __syncthreads();
    if (stage.is_last()) return;
  }
}

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    draft_with_corpus(const __grid_constant__ P p, const uint32_t block_fraction,
                      const TrieShape group) {
  using T = typename P::Token;
  __shared__ Pass<History<T>> pass;
  __shared__ PlaceQueue queues[kWarps];
  extern __shared__ PatternFilter filter[];  // one, and then the trie
  static_assert(alignof(PatternFilter) == kTrieAlignment);
  wait_for_earlier_kernels();
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const Corpus<T> corpus = corpus_of(p);
  auto tables = static_cast<uint32_t>(__cvta_generic_to_shared(filter));
  asm("" : "+r"(tables));  // or the compiler rebuilds it, slowly, at each step of a walk
  const int rank = thread_rank();

  for (unsigned first = 0; first < p.batch; first += kThreads) {
    // Two mailboxes take turns, because a slow block may still be reading the last pass's.
    Mailbox& mailbox = static_cast<Mailbox*>(p.scratch.data)[first / kThreads % 2];
    mailbox.clear();
    int64_t budget_left = p.threshold;
    const int rows = plan_pass<true>(p, pass, first, budget_left, kFirstPassChunks).rows;

    // The start of the share arrives while the trie is built.
    const Span share =
        ChunkPartition{static_cast<uint32_t>(corpus.ends()), block_fraction}.share_of(blockIdx.x);
#pragma unroll 1
    for (int tile = threadIdx.x / kWarpSize; tile * kTilePlaces < kSamplePlaces + kRoundPlaces;
         tile += kWarps) {
      prefetch_tile(p, corpus, share, share.begin + tile * kTilePlaces);
    }

#pragma unroll 1
    for (int row = 0; row < rows; row += group.rows) {
      auto* const own_filter = static_cast<PatternFilter*>(__cvta_shared_to_generic(tables));
      const PatternTrie<T> trie(own_filter + 1, {min(group.rows, rows - row), group.depth});
      CorpusSearch<T, Best, kMayBeLong<P>> search{p,           corpus,           trie,
                                                  *own_filter, pass.texts + row, pass.best + row};
      search.clear(threadIdx.x, kThreads);
      load_patterns(search);
      __syncthreads();
      // Arriving holds up the first warp, which has least to do from here.
      cooperative_groups::grid_group::arrival_token cleared{};
      if (row == 0) cleared = grid.barrier_arrive();
      if (rank < trie.rows()) search.trie.insert(rank);
      if (row == 0) {
        // Meanwhile the last warps, which get chunks first, begin on the rows' own histories.
        const ChunkPartition chunks{static_cast<uint32_t>(pass.chunk_bounds[rows]), block_fraction};
        search_share(p, pass, rows, chunks.share_of(blockIdx.x));
        grid.barrier_wait(std::move(cleared));
        if (rank < rows && pass.best[rank].key) {
          mailbox.raise(Mailbox::of_row(rank), pass.best[rank].key);
        }
      }
      __syncthreads();
      search_corpus_share(search, share, queues[threadIdx.x / kWarpSize], mailbox,
                          Mailbox::of_row(row));
    }

    // Blocks with nothing more to do leave, so that fewer poll the barrier. Only the last pass
    // has fewer rows than there are blocks.
    auto searched = grid.barrier_arrive();
    let_later_kernels_start();
    if (blockIdx.x >= rows) return;
    grid.barrier_wait(std::move(searched));
#pragma unroll 1
    for (int row = threadIdx.x / kWarpSize * gridDim.x + blockIdx.x; row < rows;
         row += kWarps * gridDim.x) {
      const Match match{mailbox.peek(Mailbox::of_row(row))};
      write_item<OneWarp>(p, first + row, pass.texts[row], match, &corpus);
    }
    __syncthreads();  // the next pass has other texts
  }
}

// The fewest equal groups whose tries fit in `bytes`.
template <class P>
TrieShape largest_group(const P& p, size_t bytes) {
  const int rows = std::min(p.batch, kThreads);
  TrieShape group{rows, trie_depth(p)};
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
  // Each of the kernel's two static variables may be followed by padding.
  free_bytes -= sizeof(Pass<typename P::Text>) + kWarps * sizeof(PlaceQueue) + 2 * kTrieAlignment;
  // Always the most, so that calls on other threads cannot lower it before this launch.
  status = cudaFuncSetAttribute(draft_with_corpus<P>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                free_bytes);
  if (status != cudaSuccess) return status;

  TrieShape group = largest_group(p, free_bytes - sizeof(PatternFilter));
  const int64_t chunks = p.batch * row_chunks + p.options.corpus_slots / kChunkTokens<P>;
  const int blocks = count_blocks(chunks, multiprocessors);
  const size_t bytes = sizeof(PatternFilter) + PatternTrie<typename P::Token>::bytes(group);
  return Launch(blocks, kThreads, bytes, stream)
      .cooperative()(draft_with_corpus<P>, p, fraction_per_block(blocks), group);
}

}  // namespace fairlap::ngram::fused
