// FlashInfer's two transforms, from the user's copy of its headers.
#include <cuda_bf16.h>

#include <flashinfer/math.cuh>
// That must come first.
#include <flashinfer/topk.cuh>

#include "../cuda_status.cuh"
#include "problem.h"

namespace fairlap::topk {

// The tensors are contiguous, and `scratch` was zeroed once.
extern "C" const char* fairlap_topk_flashinfer(const Problem* p, cudaStream_t stream) {
  namespace theirs = flashinfer::sampling;
  auto* keys = static_cast<TOPK_KEY*>(p->keys.data);
  auto* out = static_cast<int32_t*>(p->values_out.data);
  auto* lengths = const_cast<int32_t*>(p->lengths.per_row.data);
  auto* states = static_cast<theirs::RadixRowState*>(p->scratch);
  const Transform& t = p->transform;
  if (p->values.item_bytes) {
    FAIRLAP_TRY(theirs::TopKPageTableTransformDispatch(
        keys, out, static_cast<const int32_t*>(p->values.data), p->values.stride, lengths,
        t.starts.data, t.value_rows.data, p->rows, p->k.limit, p->lengths.limit, states, false,
        theirs::TopKTieBreak::None, stream));
  } else {
    FAIRLAP_TRY(theirs::TopKRaggedTransformDispatch(
        keys, out, t.offsets.data, lengths, t.starts.data, p->rows, p->k.limit, p->lengths.limit,
        states, false, theirs::TopKTieBreak::None, stream));
  }
  return nullptr;
}

}  // namespace fairlap::topk
