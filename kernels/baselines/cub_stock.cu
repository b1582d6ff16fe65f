// Stock CUB, which does not pad.
#include "../topk/cub_variant.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_unpadded(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

}  // namespace fairlap::topk
