// cub::DeviceBatchedTopK with its own OutputPadding. This builds only on a CCCL that has one.
#include "../topk/cub_variant.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_upstream(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select_and_pad<cub::DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

}  // namespace fairlap::topk
