// Stock CUB under a policy of the caller's, which it gets through cuda::execution::tune.
//
// harness/fairlap/benchmarks/topk/policy.py sets a TUNE_ macro for each field of one sub-policy.
#include <cuda/execution>

#include "../topk/cub_variant.cuh"

#ifndef TUNE_BACKEND
#define TUNE_BACKEND baseline
#define TUNE_THREADS_PER_BLOCK 256
#define TUNE_ITEMS_PER_THREAD 4
#define TUNE_LOAD_ALGORITHM BLOCK_LOAD_WARP_TRANSPOSE
#endif

namespace fairlap::topk {
namespace {

namespace tuning = cub::detail::batched_topk;

// CUB refuses at compile time a policy that is not valid, or whose tile does not cover a segment.
struct Selector {
  __host__ __device__ constexpr tuning::topk_policy operator()(cuda::compute_capability) const {
    tuning::topk_policy policy{tuning::topk_algorithm::TUNE_BACKEND, tuning::make_baseline_policy(),
                               tuning::make_cluster_policy()};
#ifdef TUNE_CHUNK_BYTES
    policy.cluster.threads_per_block = TUNE_THREADS_PER_BLOCK;
    policy.cluster.min_blocks_per_sm = TUNE_MIN_BLOCKS_PER_SM;
    policy.cluster.min_chunks_per_block = TUNE_MIN_CHUNKS_PER_BLOCK;
    policy.cluster.chunk_bytes = TUNE_CHUNK_BYTES;
    policy.cluster.load_align_bytes = TUNE_LOAD_ALIGN_BYTES;
    policy.cluster.pipeline_stages = TUNE_PIPELINE_STAGES;
    policy.cluster.single_block_max_seg_size = TUNE_SINGLE_BLOCK_MAX_SEG_SIZE;
    policy.cluster.bits_per_pass = TUNE_BITS_PER_PASS;
    policy.cluster.histogram_items_per_thread = TUNE_HISTOGRAM_ITEMS_PER_THREAD;
    policy.cluster.tie_break_items_per_thread = TUNE_TIE_BREAK_ITEMS_PER_THREAD;
    policy.cluster.copy_items_per_thread = TUNE_COPY_ITEMS_PER_THREAD;
#else
    for (tuning::worker_policy& worker : policy.baseline.worker_per_segment_policies) {
      worker.threads_per_block = TUNE_THREADS_PER_BLOCK;
      worker.items_per_thread = TUNE_ITEMS_PER_THREAD;
      worker.load_algorithm = cub::TUNE_LOAD_ALGORITHM;
      // Unused, but at its default of 16 it could take more shared memory than the tile.
      worker.epilogue.items_per_thread = TUNE_ITEMS_PER_THREAD;
    }
#endif
    return policy;
  }
};

}  // namespace

extern "C" const char* fairlap_topk_cub_unpadded(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream, cuda::execution::tune(Selector{})));
  return nullptr;
}

}  // namespace fairlap::topk
