// An exact, padded top-k of 16- and 32-bit floats, for k up to 4096, in one launch.
//
// A call gets the first of three kernels for which there is a plan, and docs/topk.md explains them.
// None uses global scratch, so calls on different streams share nothing.
//
// harness/fairlap/topk/native.py sets the macros.
#include "../common/cuda_status.cuh"
#include "native/plan_streamed.cuh"

#ifndef TOPK_KEY_BITS
#define TOPK_KEY_BITS int32_t
#define TOPK_NEGATIVE_NANS 0
#define TOPK_VALUE_BITS int32_t
#define TOPK_GATHERS false
#define TOPK_IS_TRANSFORM false
#endif

namespace fairlap::topk::native {
namespace {

using ThisRow =
    Row<Order<TOPK_KEY_BITS, TOPK_NEGATIVE_NANS>, TOPK_VALUE_BITS, TOPK_GATHERS, TOPK_IS_TRANSFORM>;

template <int kLanes, int kItems, bool kHasChunks = false>
cudaError_t launch_small_k(const Problem& p, int threads, cudaStream_t stream) {
  return Launch(divide_up(p.rows, threads / kLanes), threads, 0, stream)(
      select_small_k<ThisRow, kLanes, kItems, kHasChunks>, Arguments<ThisRow>(p));
}

cudaError_t launch(const Problem& p, const SmallKPlan& plan, cudaStream_t stream) {
  const int items = divide_up(p.lengths.limit, plan.lanes_per_row);
  if (plan.lanes_per_row == kWarpSize)
    return items <= 8 ? launch_small_k<32, 8>(p, plan.threads, stream)
                      : launch_small_k<32, 16, true>(p, plan.threads, stream);
  if (items <= 4) return launch_small_k<16, 4>(p, plan.threads, stream);
  if (items <= 8) return launch_small_k<16, 8>(p, plan.threads, stream);
  if (items <= 16) return launch_small_k<16, 16>(p, plan.threads, stream);
  if (items <= 24) return launch_small_k<16, 24>(p, plan.threads, stream);
  return launch_small_k<16, tuning::small_k::kMaxHalfWarpWidth / 16>(p, plan.threads, stream);
}

constexpr auto kHeldKernel = select_held_rows<ThisRow, kHeldItems>;
constexpr auto kFewItemsKernel = select_held_rows<ThisRow, tuning::held::kFewItems>;
constexpr auto kManyItemsKernel = select_held_rows<ThisRow, tuning::held::kManyItems>;
constexpr int kStepBytes = tuning::streamed::kStepBytes;
constexpr int kWideStepBytes =
    kIsBuiltForSm90 ? tuning::streamed::kWideStepItems * sizeof(ThisRow::Bits) : kStepBytes;
constexpr auto kStreamedKernel = select_streamed_rows<ThisRow, false, kStepBytes>;
constexpr auto kClusterKernel = select_streamed_rows<ThisRow, kIsBuiltForSm90, kStepBytes>;
constexpr auto kWideStepKernel = select_streamed_rows<ThisRow, kIsBuiltForSm90, kWideStepBytes>;

cudaError_t launch(const Problem& p, const HeldPlan& plan, cudaStream_t stream) {
  const auto kernel = plan.items == kHeldItems  ? kHeldKernel
                      : plan.items < kHeldItems ? kFewItemsKernel
                                                : kManyItemsKernel;
  return Launch(p.rows, plan.threads, plan.layout.bytes, stream)(kernel, Arguments<ThisRow>(p),
                                                                 plan.layout, plan.options);
}

cudaError_t launch(const Problem& p, const StreamedPlan& plan, cudaStream_t stream) {
  const Arguments<ThisRow> arguments(p);
  if (plan.cluster_blocks == 1)
    return Launch(p.rows, plan.threads, plan.layout.bytes, stream)(kStreamedKernel, arguments,
                                                                   plan.layout, plan.options);
  const dim3 grid(plan.cluster_blocks, divide_up(p.rows, plan.options.allotment.rows_per_cluster));
  const auto kernel = plan.step_bytes == kStepBytes ? kClusterKernel : kWideStepKernel;
  return Launch(grid, plan.threads, plan.layout.bytes, stream)
      .in_clusters()(kernel, arguments, plan.layout, plan.options);
}

cudaError_t launch(const Problem& p, const Gpu& gpu, cudaStream_t stream) {
  const StreamedPlanner planner(p, gpu);
  if (const auto plan = planner.small_k()) return launch(p, *plan, stream);
  if (const auto plan = planner.held()) return launch(p, *plan, stream);
  return launch(p, planner.streamed(), stream);
}

cudaError_t set_up(cudaStream_t stream, Gpu& gpu) {
  int device;
  FAIRLAP_PASS_ON(cudaGetDevice(&device));
  FAIRLAP_PASS_ON(cudaDeviceGetAttribute(&gpu.shared_bytes,
                                         cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
  constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  const int bytes = gpu.shared_bytes_per_block(1),
            bytes_in_cluster = gpu.shared_bytes_per_block(1, kIsBuiltForSm90);
  for (const auto kernel : {kFewItemsKernel, kHeldKernel, kManyItemsKernel})
    FAIRLAP_PASS_ON(cudaFuncSetAttribute(kernel, kLimit, bytes));
  FAIRLAP_PASS_ON(cudaFuncSetAttribute(kStreamedKernel, kLimit, bytes));
  for (const auto kernel : {kClusterKernel, kWideStepKernel}) {
    FAIRLAP_PASS_ON(cudaFuncSetAttribute(kernel, kLimit, bytes_in_cluster));
    FAIRLAP_PASS_ON(allow_large_clusters(kernel));
  }
  return gpu.measure(stream, kClusterKernel, kMinTeamThreads, bytes_in_cluster);
}

}  // namespace

extern "C" const char* fairlap_topk_native(const Problem* p, cudaStream_t stream) {
  if (p->k.limit > kMaxNativeK) return "k is over 4096";
  if (p->rows == 0 || p->k.limit == 0) return nullptr;
  const Gpu* gpu;
  FAIRLAP_TRY(once_per_context(stream, &gpu, [&](Gpu& gpu) { return set_up(stream, gpu); }));
  FAIRLAP_TRY(launch(*p, *gpu, stream));
  return nullptr;
}

}  // namespace fairlap::topk::native
