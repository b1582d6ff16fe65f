// FlashInfer's two transforms, from the user's copy of its headers.
#include <cuda_bf16.h>

#include <flashinfer/math.cuh>
// That must come first.
#include <flashinfer/topk.cuh>

#include "../common/cuda_status.cuh"
#include "../topk/problem.h"

namespace fairlap::topk {

// The tensors are contiguous, and `scratch` was zeroed once.
extern "C" const char* fairlap_topk_flashinfer(const Problem* p, cudaStream_t stream) {
  namespace theirs = flashinfer::sampling;
  auto* keys = static_cast<TOPK_KEY*>(p->keys.data);
  auto* out = static_cast<int32_t*>(p->values_out.data);
  auto* lengths = const_cast<int32_t*>(p->lengths.per_row.row<const int32_t>(0));
  auto* states = static_cast<theirs::RadixRowState*>(p->scratch.data);
  const Transform& t = p->transform;
  if (p->values.item_bytes) {
    FAIRLAP_TRY(theirs::TopKPageTableTransformDispatch(
        keys, out, static_cast<const int32_t*>(p->values.data), p->values.stride_in_items(),
        lengths, t.starts.row<const int32_t>(0), t.value_rows.row<const int32_t>(0), p->rows,
        p->k.limit, p->lengths.limit, states, false, theirs::TopKTieBreak::None, stream));
  } else {
    FAIRLAP_TRY(theirs::TopKRaggedTransformDispatch(
        keys, out, t.offsets.row<const int32_t>(0), lengths, t.starts.row<const int32_t>(0),
        p->rows, p->k.limit, p->lengths.limit, states, false, theirs::TopKTieBreak::None, stream));
  }
  return nullptr;
}

}  // namespace fairlap::topk
