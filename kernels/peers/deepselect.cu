// One tuning of DeepSelect, from the user's copy of SGLang.
#include <cuda_kernels/config.h>

#include <cuda_kernels/v3/topk_select.cuh>
#include <cuda_kernels/v3_cluster/topk_select.cuh>
#include <cuda_kernels/v3_fp32/topk_select.cuh>

#include "caller.cuh"

namespace fairlap::topk {
namespace {

// int32 indices in any order, and no values.
using Tuning = TopkSelectConfig<DEEP_KEY, int32_t, false, false, false, DEEP_MAX_K, DEEP_THREADS,
                                DEEP_BLOCKS_PER_SM, DEEP_ROUND_KEYS, DEEP_REFILL, DEEP_STAGES, 512,
                                DEEP_CLUSTER, DEEP_PAGED>;

template <class Config>
const char* select(const Problem* p, int32_t* offsets, cudaStream_t stream) {
  int device, shared_bytes;
  FAIRLAP_TRY(cudaGetDevice(&device));
  FAIRLAP_TRY(
      cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  TopkSelectArgs args{};
  args.batch_size = p->rows;
  args.input = p->keys.data, args.stride_input_batch = args.vocab_size = p->lengths.limit;
  args.output_index = p->values_out.data, args.stride_output_index_batch = args.topk = p->k.limit;
  args.end_ptr = data_of(p->lengths.per_row), args.output_idx_offset = offsets;
  args.page_table = data_of<int32_t>(p->values), args.page_bits = p->transform.page_bits;
  args.stride_page_table_batch = p->values.stride_in_items();
  args.idx_oob_fill_value = -1, args.shared_memory_size_per_sm = shared_bytes, args.stream = stream;
  return status_of([&] {
    if constexpr (Config::cluster_size > 1) {
      topk_select_bf16_cluster::run_topk_select_kernel<Config>(args);
    } else if constexpr (std::is_same_v<typename Config::ValueT, float>) {
      topk_select_fp32::run_topk_select_kernel<Config>(args);
    } else {
      topk_select_bf16_normal::run_topk_select_kernel<Config>(args);
    }
  });
}

}  // namespace

extern "C" const char* fairlap_topk_deepselect(const Problem* p, cudaStream_t stream) {
  return select<Tuning>(p, nullptr, stream);
}
extern "C" const char* fairlap_topk_deepselect_with_offsets(const Problem* p, cudaStream_t stream) {
  return select<Tuning>(p, data_of(p->transform.offsets), stream);
}

}  // namespace fairlap::topk
