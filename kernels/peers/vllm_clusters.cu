// vLLM's kernels that give each row a cluster, from the user's copy of its sources.
#include <cooperative_topk.cuh>

#include "caller.cuh"

namespace fairlap::topk {
namespace {

namespace theirs = vllm::cooperative;
using Params = theirs::CooperativeTopKParams<TOPK_K, TOPK_KEY>;

// `scratch` is its list of ties.
const char* launch(void (*kernel)(Params), int cluster, const Problem* p, cudaStream_t stream) {
  const size_t shared = cluster < 8 ? theirs::kSmemSize4<TOPK_KEY> : theirs::kSmemSize8<TOPK_KEY>;
  FAIRLAP_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
  if (cluster > 8) {
    FAIRLAP_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }
  kernel<<<dim3(p->rows, cluster), vllm::topk_histogram_4096::kBlockSize, shared, stream>>>(
      {data_of<TOPK_KEY>(p->keys), data_of<int32_t>(p->values_out), data_of(p->lengths.per_row),
       static_cast<vllm::topk_histogram_4096::Tie*>(p->scratch.data),
       static_cast<uint32_t>(p->rows), static_cast<uint32_t>(p->lengths.limit)});
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

}  // namespace

#define FAIRLAP_ENTRY(size)                                                                        \
  extern "C" const char* fairlap_topk_vllm_cluster_##size(const Problem* p, cudaStream_t stream) { \
    return launch(theirs::cooperative_topk_cs##size<TOPK_K, TOPK_KEY>, size, p, stream);           \
  }
FAIRLAP_ENTRY(2)
FAIRLAP_ENTRY(4)
FAIRLAP_ENTRY(8)
FAIRLAP_ENTRY(16)

}  // namespace fairlap::topk
