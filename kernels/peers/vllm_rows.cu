// vLLM's two decoding kernels that give each row a block, from the user's copy of its sources.
#include <sampled_topk.cuh>

#include "caller.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_vllm_sampled(const Problem* p, cudaStream_t stream) {
  const auto kernel = vllm::sampled_topk::sampled_topk_kernel<TOPK_K, TOPK_KEY>;
  constexpr size_t kShared = vllm::filtered_topk::FILTERED_TOPK_SMEM_DYNAMIC;
  FAIRLAP_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared));
  kernel<<<p->rows, vllm::sampled_topk::kThreads, kShared, stream>>>(
      data_of<TOPK_KEY>(p->keys), data_of(p->lengths.per_row), data_of<int32_t>(p->values_out),
      p->lengths.limit, p->lengths.limit);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

extern "C" const char* fairlap_topk_vllm_filtered(const Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY((vllm::FilteredTopKRaggedTransform<TOPK_KEY, int32_t, TOPK_K>(
      data_of<TOPK_KEY>(p->keys), data_of<int32_t>(p->values_out), data_of(p->lengths.per_row),
      p->rows, TOPK_K, p->lengths.limit, stream)));
  return nullptr;
}

}  // namespace fairlap::topk
