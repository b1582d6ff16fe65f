// fairlap::DeviceBatchedTopK without OutputPadding, which must give stock CUB's machine code.
#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_no_property(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select<DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

}  // namespace fairlap::topk
