// A launch that fills the whole output with pads, and then stock CUB.
#include "../topk/cub_variant.cuh"
#include "fill.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_prefill(Problem* p, cudaStream_t stream) {
  if (p->scratch.data) FAIRLAP_TRY((launch_fill<false, KeyBits, Value>(*p, stream)));
  FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

}  // namespace fairlap::topk
