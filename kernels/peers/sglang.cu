// SGLang's v2 top-k kernels, from the user's copy of its headers.
#include <deepseek_v4/topk_bf16_small.cuh>
#include <deepseek_v4/topk_v2.cuh>

#include "sglang.cuh"

namespace fairlap::topk {

using namespace sglang;
using Dispatch = TopKKernel<kUsesPdl>;

// Only the decode kernels use a plan, which is in `scratch`.
extern "C" {

const char* fairlap_topk_sglang_plan(const Problem* p, cudaStream_t stream) {
  return run(p, stream, [&](DLDevice device, uint32_t rows, uint32_t) {
#if SUPPORT_CLUSTER
    host::LaunchKernel(1, kBlockSize, device)(
        topk_plan_cluster, reinterpret_cast<const uint32_t*>(data_of(p->lengths.per_row)),
        static_cast<PlanItem*>(p->scratch.data), rows, -1);
#endif
  });
}

const char* fairlap_topk_sglang_decode(const Problem* p, cudaStream_t stream) {
  return run(p, stream, [&](DLDevice device, uint32_t rows, uint32_t k) {
    TopKPagedParams params{};
    params.scores = data_of<score_t>(p->keys), params.score_stride = p->keys.stride_in_items();
    params.seq_lens = data_of(p->lengths.per_row);
    params.page_table = data_of<int32_t>(p->values),
    params.page_table_stride = p->values.stride_in_items();
    params.page_bits = p->transform.page_bits;
    params.page_indices = data_of<int32_t>(p->values_out);
    params.metadata = static_cast<const PlanItem*>(p->scratch.data);
    params.out_stride = params.out_cols = params.topk = k;
    params.batch_size = rows;
    params.static_cluster_floor = Dispatch::get_static_cluster_floor(rows);
    params.page_table ? Dispatch::launch<TopKMode::PAGE_TABLE>(params, p->lengths.limit, device)
                      : Dispatch::launch<TopKMode::INDICES>(params, p->lengths.limit, device);
  });
}

const char* fairlap_topk_sglang_prefill(const Problem* p, cudaStream_t stream) {
  return run(p, stream, [&](DLDevice device, uint32_t rows, uint32_t k) {
    host::LaunchKernel launch(rows, kBlockSize, device);
    launch.enable_pdl(kUsesPdl);
    const Transform& t = p->transform;
    score_t* scores = data_of<score_t>(p->keys);
    int32_t* out = data_of<int32_t>(p->values_out);
    if (p->values.item_bytes) {
      launch(topk_packed_kernel<kUsesPdl>,
             TopKPackedParams{scores, data_of(p->lengths.per_row), data_of(t.starts),
                              data_of(t.value_rows), data_of<int32_t>(p->values), out,
                              p->keys.stride_in_items(), p->values.stride_in_items(), k,
                              static_cast<uint32_t>(t.page_bits)});
    } else {
      launch(topk_ragged_kernel<kUsesPdl>,
             TopKRaggedParams{scores, data_of(p->lengths.per_row), nullptr, data_of(t.offsets), out,
                              p->keys.stride_in_items(), k});
    }
  });
}

const char* fairlap_topk_sglang_small_bfloat16(const Problem* p, cudaStream_t stream) {
  return run(p, stream, [&](DLDevice device, uint32_t rows, uint32_t k) {
    const TopKBF16Params params{data_of<bf16_t>(p->keys),
                                data_of(p->lengths.per_row),
                                data_of<int32_t>(p->values),
                                data_of<int32_t>(p->values_out),
                                p->keys.stride_in_items(),
                                p->values.stride_in_items(),
                                p->values_out.stride_in_items(),
                                k,
                                static_cast<uint32_t>(p->transform.page_bits)};
    host::LaunchKernel(rows, TopKBF16Config::kBlockSize, device)
        .enable_pdl(kUsesPdl)(topk_bf16_small_kernel<kUsesPdl>, params);
  });
}

}  // extern "C"

}  // namespace fairlap::topk
