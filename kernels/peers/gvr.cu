// One of GVR's kernels. harness/fairlap/benchmarks/topk/engines/gvr_compiler.py exports it as
// gvr.h.
#include <gvr.h>

#include <algorithm>

constexpr int kMaxArguments = 32;  // mirrored by gvr.py

// `given` has the address of each argument, and then nulls.
extern "C" const char* fairlap_topk_gvr(void* const* given, cudaStream_t stream) {
  static gvr_Kernel_Module_t module;
  if (!module.module) gvr_Kernel_Module_Load(&module);

  void* arguments[kMaxArguments];
  void** end = std::copy(given, std::find(given, given + kMaxArguments, nullptr), arguments);
  int32_t shared_bytes, status = 0;
  if (GVR_STATIC_BYTES) {
    shared_bytes = *static_cast<int32_t*>(end[-1]) + GVR_STATIC_BYTES;
    end[-1] = &shared_bytes;
  }
  *end++ = &stream, *end++ = &status;
  GVR_KERNEL(arguments, end - arguments);
  return status ? cudaGetErrorString(static_cast<cudaError_t>(status)) : nullptr;
}
