// Stock CUB under policies of the caller's, which it gets through cuda::execution::tune.
//
// Parsing CUB takes about twenty times as long as compiling one more policy, so a search builds
// several into one library. harness/fairlap/benchmarks/topk/tuned.py lists them in TUNE_POLICIES.
#include <cuda/execution>

#include "../topk/cub_variant.cuh"

#ifndef TUNE_POLICIES
#define TUNE_POLICIES POLICY(0, baseline, p.threads_per_block = 256; p.items_per_thread = 4;)
#endif

namespace fairlap::topk {
namespace {

namespace tuning = cub::detail::batched_topk;

template <class SetFields>
__host__ __device__ constexpr tuning::topk_policy cluster(SetFields set_fields) {
  auto policy = tuning::make_cluster_policy();
  set_fields(policy);
  return {tuning::topk_algorithm::cluster, tuning::make_baseline_policy(), policy};
}

template <class SetFields>
__host__ __device__ constexpr tuning::topk_policy baseline(SetFields set_fields) {
  auto policy = tuning::make_baseline_policy();
  for (tuning::worker_policy& worker : policy.worker_per_segment_policies) {
    set_fields(worker);
    // Unused, but at its default of 16 it could take more shared memory than the tile.
    worker.epilogue.items_per_thread = worker.items_per_thread;
  }
  return {tuning::topk_algorithm::baseline, policy, tuning::make_cluster_policy()};
}

}  // namespace

// CUB refuses at compile time a policy that is not valid, or whose tile does not cover a segment.
#define POLICY(number, backend, assignments)                                                       \
  namespace {                                                                                      \
  struct Selector##number {                                                                        \
    __host__ __device__ constexpr tuning::topk_policy operator()(cuda::compute_capability) const { \
      using namespace cub;                                                                         \
      return backend([](auto& p) { assignments });                                                 \
    }                                                                                              \
  };                                                                                               \
  }                                                                                                \
  extern "C" const char* fairlap_topk_cub_tuned_##number(Problem* p, cudaStream_t stream) {        \
    const auto selector = cuda::execution::tune(Selector##number{});                               \
    FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream, selector));                             \
    return nullptr;                                                                                \
  }

TUNE_POLICIES

}  // namespace fairlap::topk
