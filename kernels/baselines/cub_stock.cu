// Stock CUB: alone, and with each of the two ways to pad in a second launch.
#include "../topk/cub_variant.cuh"
#include "fill.cuh"

namespace fairlap::topk {

extern "C" {

const char* fairlap_topk_cub_unpadded(Problem* p, cudaStream_t stream) {
  FAIRLAP_TRY(select<cub::DeviceBatchedTopK>(*p, stream));
  return nullptr;
}

const char* fairlap_topk_cub_prefill(Problem* p, cudaStream_t stream) {
  if (p->scratch.data) FAIRLAP_TRY((launch_fill<false, KeyBits, Value>(*p, stream)));
  return fairlap_topk_cub_unpadded(p, stream);
}

const char* fairlap_topk_cub_tail_kernel(Problem* p, cudaStream_t stream) {
  if (const char* error = fairlap_topk_cub_unpadded(p, stream)) return error;
  if (p->scratch.data) FAIRLAP_TRY((launch_fill<true, KeyBits, Value>(*p, stream)));
  return nullptr;
}

}  // extern "C"

}  // namespace fairlap::topk
