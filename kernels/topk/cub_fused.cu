// fairlap::DeviceBatchedTopK with OutputPadding.
#include <cuda/std/bit>

#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {

extern "C" const char* fairlap_topk_cub_fused(Problem* p, cudaStream_t stream) {
  const Key key_pad = cuda::std::bit_cast<Key>(static_cast<KeyBits>(p->key_pad));
#if TOPK_VALUE_BYTES == 0
  const OutputPadding padding(key_pad);
#else
  const OutputPadding padding(key_pad, static_cast<Value>(p->value_pad));
#endif
  FAIRLAP_TRY(select<DeviceBatchedTopK>(*p, stream, padding));
  return nullptr;
}

}  // namespace fairlap::topk
