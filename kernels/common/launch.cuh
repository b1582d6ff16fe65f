// Launches with what SM90 added: clusters, and a start that overlaps the end of the kernel before.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <nv/target>

namespace fairlap {

constexpr bool kIsBuiltForSm90 = std::min({__CUDA_ARCH_LIST__}) >= 900;  // or later
constexpr int kMaxClusterBlocks = 16;

// A programmatic dependent launch. Its kernel must call `wait_for_earlier_kernels`.
class Launch : public cudaLaunchConfig_t {
 public:
  Launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
      : cudaLaunchConfig_t{grid, block, shared_bytes, stream, attributes, 0} {
    if (kIsBuiltForSm90)
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
  }
  Launch(const Launch&) = delete;

  // Each row of the grid becomes a cluster.
  Launch& in_clusters() {
    add(cudaLaunchAttributeClusterDimension).clusterDim = {gridDim.x, 1, 1};
    return *this;
  }

  Launch& cooperative() {
    add(cudaLaunchAttributeCooperative).cooperative = 1;
    return *this;
  }

  template <class Kernel, class... Arguments>
  cudaError_t operator()(Kernel kernel, const Arguments&... arguments) const {
    return cudaLaunchKernelEx(this, kernel, arguments...);
  }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes[numAttrs].id = id;
    return attributes[numAttrs++].val;
  }

  cudaLaunchAttribute attributes[2]{};
};

// Of more than eight blocks.
template <class Kernel>
cudaError_t allow_large_clusters(Kernel kernel) {
  if (!kIsBuiltForSm90) return cudaSuccess;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
}

// Until this returns, the kernel before may still be running. So no global memory may be read or
// written, not even speculatively.
__device__ inline void wait_for_earlier_kernels() {
  NV_IF_TARGET(NV_PROVIDES_SM_90, (cudaGridDependencySynchronize();));
}

// Once every block has called this or ended, a dependent launch may start and wait for this kernel.
__device__ inline void let_later_kernels_start() {
  NV_IF_TARGET(NV_PROVIDES_SM_90, (cudaTriggerProgrammaticLaunchCompletion();));
}

}  // namespace fairlap
