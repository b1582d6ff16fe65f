// An exact, padded top-k of 16- and 32-bit floats, for k up to 4096, in one launch.
//
// native/plan.cuh picks one of three kernels, and docs/topk.md explains them. None uses global
// scratch, so calls on different streams share nothing.
//
// harness/fairlap/topk/native.py sets the macros.
#include <array>

#include "../common/cuda_status.cuh"
#include "native/plan.cuh"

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
constexpr bool kHasClusters = std::min({__CUDA_ARCH_LIST__}) >= 900;

std::array<Gpu, 128> gpus;  // by device, of which torch has no more

struct LaunchConfig : cudaLaunchConfig_t {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};

  LaunchConfig(unsigned rows, unsigned blocks_per_row, unsigned threads, size_t shared_bytes,
               cudaStream_t stream)
      : cudaLaunchConfig_t{blocks_per_row > 1 ? dim3(blocks_per_row, rows) : dim3(rows),
                           threads,
                           shared_bytes,
                           stream,
                           &cluster,
                           blocks_per_row > 1} {
    cluster.val.clusterDim = {blocks_per_row, 1, 1};
  }
};

template <int kLanes, int kItems, bool kHasChunks = false>
cudaError_t launch_small_k(const Problem& p, int threads, cudaStream_t stream) {
  const LaunchConfig config(divide_up(p.rows, threads / kLanes), 1, threads, 0, stream);
  return cudaLaunchKernelEx(&config, select_small_k<ThisRow, kLanes, kItems, kHasChunks>,
                            Arguments<ThisRow>(p));
}

cudaError_t launch(const Problem& p, const SmallKPlan& plan, cudaStream_t stream) {
  const int width = p.lengths.limit, lanes = plan.lanes_per_row;
  if (lanes == 16 && width <= 64) return launch_small_k<16, 4>(p, plan.threads, stream);
  if (lanes == 16)
    return launch_small_k<16, tuning::small_k::kMaxHalfWarpWidth / 16>(p, plan.threads, stream);
  if (width <= 256) return launch_small_k<32, 8>(p, plan.threads, stream);
  return launch_small_k<32, 16, true>(p, plan.threads, stream);
}

constexpr auto kHeldKernel = select_held_rows<ThisRow, kHeldItems>;
constexpr auto kFewItemsKernel = select_held_rows<ThisRow, tuning::held::kFewItems>;
constexpr auto kManyItemsKernel = select_held_rows<ThisRow, tuning::held::kManyItems>;
constexpr auto kStreamedKernel = select_streamed_rows<ThisRow, false>;
constexpr auto kClusterKernel = select_streamed_rows<ThisRow, kHasClusters>;

cudaError_t launch(const Problem& p, const HeldPlan& plan, cudaStream_t stream) {
  const LaunchConfig config(p.rows, 1, plan.threads, plan.layout.bytes, stream);
  const auto kernel = plan.items == kHeldItems  ? kHeldKernel
                      : plan.items < kHeldItems ? kFewItemsKernel
                                                : kManyItemsKernel;
  return cudaLaunchKernelEx(&config, kernel, Arguments<ThisRow>(p), plan.layout,
                            plan.speculative_warps);
}

cudaError_t launch(const Problem& p, const StreamedPlan& plan, cudaStream_t stream) {
  const LaunchConfig config(p.rows, plan.blocks_per_row, plan.threads, plan.layout.bytes, stream);
  const auto kernel = plan.blocks_per_row > 1 ? kClusterKernel : kStreamedKernel;
  return cudaLaunchKernelEx(&config, kernel, Arguments<ThisRow>(p), plan.layout, plan.options);
}

cudaError_t launch(const Problem& p, const Gpu& gpu, cudaStream_t stream) {
  const Planner<ThisRow::Bits> planner(p, gpu);
  if (const auto plan = planner.small_k()) return launch(p, *plan, stream);
  if (const auto plan = planner.held()) return launch(p, *plan, stream);
  return launch(p, planner.streamed(), stream);
}

}  // namespace

// On each device, before its first launch.
extern "C" const char* fairlap_topk_native_set_up(void*, cudaStream_t) {
  int device;
  FAIRLAP_TRY(cudaGetDevice(&device));
  Gpu gpu{};
  FAIRLAP_TRY(count_multiprocessors(&gpu.multiprocessors));
  FAIRLAP_TRY(cudaDeviceGetAttribute(&gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                                     device));

  const int bytes = gpu.shared_bytes_per_block(1);
  constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  for (const auto kernel : {kFewItemsKernel, kHeldKernel, kManyItemsKernel})
    FAIRLAP_TRY(cudaFuncSetAttribute(kernel, kLimit, bytes));
  FAIRLAP_TRY(cudaFuncSetAttribute(kStreamedKernel, kLimit, bytes));
  if (kHasClusters) {
    FAIRLAP_TRY(cudaFuncSetAttribute(kClusterKernel, kLimit, bytes));
    FAIRLAP_TRY(
        cudaFuncSetAttribute(kClusterKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    for (int blocks = 2; blocks <= kMaxClusterBlocks; ++blocks) {
      const LaunchConfig config(1, blocks, kMaxThreads, bytes, nullptr);
      // A GPU may refuse a size over 8, which then stays at 0.
      if (cudaOccupancyMaxActiveClusters(gpu.resident_clusters + blocks, kClusterKernel, &config))
        cudaGetLastError();
    }
  }
  gpus.at(device) = gpu;
  return nullptr;
}

extern "C" const char* fairlap_topk_native(const Problem* p, cudaStream_t stream) {
  if (p->k.limit > kMaxNativeK) return "k is over 4096";
  if (p->rows == 0 || p->k.limit == 0) return nullptr;
  int device;
  FAIRLAP_TRY(cudaGetDevice(&device));
  FAIRLAP_TRY(launch(*p, gpus[device], stream));
  return nullptr;
}

}  // namespace fairlap::topk::native
