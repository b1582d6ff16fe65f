// Every entry point that fairlap loads has the C signature
//
//   const char* entry(Arguments* arguments, cudaStream_t stream);
//
// and returns null, or a static string that says what failed.
#pragma once

#include <cuda_runtime.h>

#define FAIRLAP_TRY(call)                                           \
  do {                                                              \
    if (const cudaError_t status = (call); status != cudaSuccess) { \
      cudaGetLastError(); /* or the next launch would report it */  \
      return cudaGetErrorString(status);                            \
    }                                                               \
  } while (false)

namespace fairlap {

inline cudaError_t count_multiprocessors(int* count) {
  int device;
  if (const cudaError_t status = cudaGetDevice(&device); status != cudaSuccess) return status;
  return cudaDeviceGetAttribute(count, cudaDevAttrMultiProcessorCount, device);
}

}  // namespace fairlap
