// Lets SGLang's launch code run without tvm-ffi's runtime.
#pragma once

#include <sgl_kernel/utils.cuh>

#include "caller.cuh"

namespace {
thread_local cudaStream_t current_stream;
}

extern "C" TVMFFIStreamHandle TVMFFIEnvGetStream(int32_t, int32_t) {
  return current_stream;
}

namespace fairlap::topk {

constexpr bool kUsesPdl = SGL_ARCH_HOPPER_OR_GREATER;

// Runs `launch(device, rows, k)`.
template <class Launch>
const char* run(const Problem* p, cudaStream_t stream, Launch launch) {
  current_stream = stream;
  DLDevice device{kDLCUDA};
  cudaGetDevice(&device.device_id);
  return status_of(
      [&] { launch(device, static_cast<uint32_t>(p->rows), static_cast<uint32_t>(p->k.limit)); });
}

}  // namespace fairlap::topk
