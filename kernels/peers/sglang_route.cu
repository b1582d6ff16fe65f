// The selection in SGLang's router, from the user's copy of its headers.
//
// Its kernel goes on to turn the selected logits into a softmax, which a top-k does not do. So
// this calls its device function from a kernel of the same shape, and drops the weights.
#include <sgl_kernel/warp.cuh>

// The compiler removes all of the unused softmax but its shuffles, which this replaces.
namespace sglang::device::warp {
template <uint32_t... kWidths>
__device__ float unreduced(float value) {
  return value;
}
}  // namespace sglang::device::warp
#include <sgl_kernel/activation.cuh>
#include <sgl_kernel/algorithm.cuh>
#define reduce_sum unreduced
#include <moe/route_warp.cuh>
#undef reduce_sum

#include "sglang.cuh"

namespace fairlap::topk {
namespace {

namespace theirs = sglang::moe::route_warp;
constexpr uint32_t kPerLane = TOPK_WIDTH / 32, kPitch = theirs::smem_pitch(kPerLane);

template <uint32_t kWarps>
__global__ void __launch_bounds__(32 * kWarps) route(const __grid_constant__ theirs::Params p) {
  __shared__ float logits[kWarps][32 * kPitch];
  __shared__ uint32_t keys[kWarps][32 * kPitch];
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * kWarps + warp;
  if (row >= p.num_tokens) return;
  sglang::device::PDLWaitPrimary<kUsesPdl>();
  const uint32_t expert =
      theirs::route_warp_token<TOPK_WIDTH, TOPK_K, 1, 1, theirs::Scoring::SOFTMAX, float, float,
                               false, false>(p, nullptr, row, lane, logits[warp], keys[warp])
          .expert;
  if (lane < TOPK_K) {
    p.out_w[row * TOPK_K + lane] = logits[warp][expert / kPerLane * kPitch + expert % kPerLane];
    p.out_i[row * TOPK_K + lane] = expert;
  }
}

template <uint32_t kWarps>
const char* launch(const Problem* p, cudaStream_t stream) {
  return run(p, stream, [&](DLDevice device, uint32_t rows, uint32_t) {
    theirs::Params params{};
    params.logits = p->keys.data, params.logits_stride = TOPK_WIDTH, params.num_tokens = rows;
    params.out_w = data_of<float>(p->keys_out), params.out_i = data_of<int32_t>(p->values_out);
    sglang::host::LaunchKernel((rows + kWarps - 1) / kWarps, 32 * kWarps, device)
        .enable_pdl(kUsesPdl)(route<kWarps>, params);
  });
}

}  // namespace

// The two block sizes that SGLang chooses between.
extern "C" const char* fairlap_topk_sglang_route_1(const Problem* p, cudaStream_t stream) {
  return launch<1>(p, stream);
}
extern "C" const char* fairlap_topk_sglang_route_4(const Problem* p, cudaStream_t stream) {
  return launch<4>(p, stream);
}

}  // namespace fairlap::topk
