// Stock CUB, and then a launch that pads only the tails.
#include "../topk/cub_variant.cuh"
#include "fill.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_tail_kernel(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream));
  if (p->scratch.data) FAIRLAP_TRY((launch_fill<true, KeyBits, Value>(*p, stream)));
  return nullptr;
}

}  // namespace fairlap::topk
