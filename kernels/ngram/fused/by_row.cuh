// prompt_lookup with one block per row, or from SM90 one cluster. With no budget, rows are
// independent, so those never communicate. It suits rows that take each warp a few loads.
#pragma once

#include <cuda/ptx>

#include "../lookup_options.h"
#include "pass.cuh"

namespace fairlap::ngram::fused {

// Takes the blocks' matches to the first block of a cluster. Asynchronous stores are quicker than
// a cluster barrier.
struct ClusterMatches {
  uint64_t arrived;
  Word keys[kMaxClusterBlocks];

#if __CUDA_ARCH__ >= 900
  __device__ void set_up() {
    namespace ptx = cuda::ptx;
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(&arrived, 1);
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived,
                                     gridDim.x * sizeof(Word));
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  }

  // Only the first block gets the result.
  __device__ Word best_of(Word own) {
    namespace ptx = cuda::ptx;
    const auto in_first = [](auto* own) {
      return static_cast<decltype(own)>(__cluster_map_shared_rank(own, 0));
    };
    ptx::barrier_cluster_wait();
    if (threadIdx.x == 0) ptx::st_async(in_first(keys + blockIdx.x), own, in_first(&arrived));
    if (blockIdx.x > 0) return 0;
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &arrived, 0)) {
    }
    const Word key = lane_rank() < gridDim.x ? keys[lane_rank()] : 0;
    const uint32_t high = __reduce_max_sync(kAllLanes, uint32_t(key >> 32));
    return Word{high} << 32 | __reduce_max_sync(kAllLanes, key >> 32 == high ? uint32_t(key) : 0);
  }
#else
  __device__ void set_up() {}
  __device__ Word best_of(Word own) { return own; }
#endif
};

template <class P, bool kIsCluster>
__global__ void __launch_bounds__(kThreads, 1) draft_by_row(const P p, const int prefetched_lines) {
  __shared__ Best best;
  __shared__ ClusterMatches cluster;
  wait_for_earlier_kernels();
  const unsigned index = kIsCluster ? blockIdx.y : blockIdx.x;
  const int blocks = kIsCluster ? gridDim.x : 1, block = kIsCluster ? blockIdx.x : 0;
  if (kIsCluster) cluster.set_up();
  // Memory would idle until the length arrives.
  const int line = threadIdx.x * blocks + block;
  if (line < prefetched_lines) prefetch(row_start(p, index) + line * kLineTokens<P>);
  const auto row = load_row(p, index);
  if (threadIdx.x == 0) best = {};
  __syncthreads();

  const int chunks = row.cap > 0 ? count_chunks<P>(row.text, kPrompt) : 0;
  int chunk = threadIdx.x / kWarpSize * blocks + block;
  while (chunk < chunks && search_chunk(p, row.text, chunk, best))
    chunk += blockDim.x / kWarpSize * blocks;
  __syncthreads();
  let_later_kernels_start();
  if (threadIdx.x >= kWarpSize) return;
  const Match match{kIsCluster ? cluster.best_of(best.key) : best.key};
  if (block > 0) return;

  if constexpr (P::kHasOptions) {
    write_item<OneWarp>(p, index, row.text, match);
  } else {
    const auto draft = draft_after(p, row, match);
    if (threadIdx.x == 0) p.counts[index] = draft.requested;
#pragma unroll 1
    for (unsigned slot = threadIdx.x; slot < p.draft_tokens.width; slot += kWarpSize) {
      p.draft_tokens[index][slot] = slot < draft.requested ? __ldg(draft.tokens + slot) : p.pad;
    }
  }
}

}  // namespace fairlap::ngram::fused
