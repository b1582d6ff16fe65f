// Found by `fairlap tune` on NVIDIA H100 80GB HBM3 and Intel(R) Xeon(R) Processor (16 cores), commit 0ebf97bc40.
// Each function is for one size of key and kind of request. Unmeasured bounds keep the default.
#pragma once

#include <cub/device/dispatch/tuning/tuning_batched_topk.cuh>

CUB_NAMESPACE_BEGIN
namespace detail::batched_topk
{
[[nodiscard]] _CCCL_HOST_DEVICE_API constexpr auto
make_sm90_b32_pairs_baseline_policy(::cuda::std::int64_t static_max_segment_size, ::cuda::std::int64_t max_k)
  -> baseline_topk_policy
{
  if (static_max_segment_size > 2048 && static_max_segment_size <= 4096
      && max_k > 256 && max_k <= 512 && max_k < static_max_segment_size)
  {
    auto policy = make_baseline_policy();
    for (auto& worker : policy.worker_per_segment_policies)
    {
      worker.threads_per_block         = 384;
      worker.items_per_thread          = 11;
      worker.load_algorithm            = BLOCK_LOAD_DIRECT;
      worker.epilogue.items_per_thread = 11;
    }
    return policy;
  }

  return make_baseline_policy();
}

[[nodiscard]] _CCCL_HOST_DEVICE_API constexpr auto
make_sm90_b32_pairs_cluster_policy(::cuda::std::int64_t static_max_segment_size, ::cuda::std::int64_t max_k)
  -> cluster_topk_policy
{
  if (static_max_segment_size > 16384 && static_max_segment_size <= 32768
      && max_k > 1024 && max_k <= 2048 && max_k < static_max_segment_size)
  {
    return cluster_topk_policy{
      /*threads_per_block=*/256,
      /*min_blocks_per_sm=*/2,
      /*min_chunks_per_block=*/1,
      /*chunk_bytes=*/16384,
      /*load_align_bytes=*/64,
      /*pipeline_stages=*/4,
      /*single_block_max_seg_size=*/8192,
      /*bits_per_pass=*/10,
      /*histogram_items_per_thread=*/8,
      /*tie_break_items_per_thread=*/8,
      /*copy_items_per_thread=*/8,
      /*max_blocks_per_cluster=*/0,
      /*max_chunk_slots_per_block=*/0};
  }

  if (static_max_segment_size > 65536 && static_max_segment_size <= 131072
      && max_k > 1024 && max_k <= 2048 && max_k < static_max_segment_size)
  {
    return cluster_topk_policy{
      /*threads_per_block=*/512,
      /*min_blocks_per_sm=*/2,
      /*min_chunks_per_block=*/1,
      /*chunk_bytes=*/16384,
      /*load_align_bytes=*/128,
      /*pipeline_stages=*/6,
      /*single_block_max_seg_size=*/8192,
      /*bits_per_pass=*/11,
      /*histogram_items_per_thread=*/8,
      /*tie_break_items_per_thread=*/8,
      /*copy_items_per_thread=*/8,
      /*max_blocks_per_cluster=*/0,
      /*max_chunk_slots_per_block=*/0};
  }

  return make_cluster_policy();
}

static_assert(is_valid_cluster_policy(make_sm90_b32_pairs_cluster_policy(32768, 2048)));
static_assert(is_valid_cluster_policy(make_sm90_b32_pairs_cluster_policy(131072, 2048)));
} // namespace detail::batched_topk
CUB_NAMESPACE_END
