// vLLM's prefill kernel, from the user's copy of its sources.
#include <top_k_per_row.cu>

#include "caller.cuh"

namespace fairlap::topk {

// Every window starts at 0, so the offsets, which are all 0, serve as the starts.
extern "C" const char* fairlap_topk_vllm_prefill(const Problem* p, cudaStream_t stream) {
  current_stream = stream;
  torch::stable::Tensor out{p->values_out.data};
  return status_of([&] {
    top_k_per_row_prefill({p->keys.data}, {data_of(p->transform.offsets)},
                          {data_of(p->lengths.per_row)}, out, p->rows, p->lengths.limit, 1,
                          p->k.limit);
  });
}

}  // namespace fairlap::topk
