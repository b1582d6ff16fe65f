// FlashInfer's two transforms, from the user's copy of its headers.
#include <cuda_bf16.h>

#include <flashinfer/math.cuh>
// That must come first.
#include <flashinfer/topk.cuh>

#include "caller.cuh"

namespace fairlap::topk {

// `scratch` was zeroed once.
extern "C" const char* fairlap_topk_flashinfer(const Problem* p, cudaStream_t stream) {
  namespace theirs = flashinfer::sampling;
  auto* keys = data_of<TOPK_KEY>(p->keys);
  auto* out = data_of<int32_t>(p->values_out);
  auto* lengths = data_of(p->lengths.per_row);
  auto* states = static_cast<theirs::RadixRowState*>(p->scratch.data);
  const Transform& t = p->transform;
  if (p->values.item_bytes) {
    FAIRLAP_TRY(theirs::TopKPageTableTransformDispatch(
        keys, out, data_of<const int32_t>(p->values), p->values.stride_in_items(), lengths,
        data_of(t.starts), data_of(t.value_rows), p->rows, p->k.limit, p->lengths.limit, states,
        false, theirs::TopKTieBreak::None, stream));
  } else {
    FAIRLAP_TRY(theirs::TopKRaggedTransformDispatch(
        keys, out, data_of(t.offsets), lengths, data_of(t.starts), p->rows, p->k.limit,
        p->lengths.limit, states, false, theirs::TopKTieBreak::None, stream));
  }
  return nullptr;
}

}  // namespace fairlap::topk
