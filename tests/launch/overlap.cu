// Kernels that stand before a programmatic dependent launch, or in its place.
#include <cuda/std/chrono>

#include "../../kernels/common/cuda_status.cuh"
#include "../../kernels/common/launch.cuh"

namespace fairlap {

struct Copy {
  char* to;
  const char* from;
  int64_t bytes;
};

// Lets the next kernel start at once, and copies only after a wait.
__global__ void copy_after(const Copy copy, int64_t microseconds) {
  let_later_kernels_start();
  using Clock = cuda::std::chrono::system_clock;
  for (const auto end = Clock::now() + cuda::std::chrono::microseconds(microseconds);
       Clock::now() < end;) {
  }
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < copy.bytes;
       i += gridDim.x * blockDim.x)
    copy.to[i] = copy.from[i];
}

extern "C" const char* copy_late(const Copy* copy, cudaStream_t stream) {
  copy_after<<<32, 1024, 0, stream>>>(*copy, 2000);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

// The mistake that the tests look for.
extern "C" const char* copy_without_waiting(const Copy* copy, cudaStream_t stream) {
  FAIRLAP_TRY(Launch(1, 32, 0, stream)(copy_after, *copy, int64_t{0}));
  return nullptr;
}

}  // namespace fairlap
