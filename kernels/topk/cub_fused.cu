// fairlap::DeviceBatchedTopK with OutputPadding.
#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_fused(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select_and_pad<DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

}  // namespace fairlap::topk
