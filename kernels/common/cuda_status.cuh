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

// The same for a function that returns a cudaError_t.
#define FAIRLAP_PASS_ON(call)                                                    \
  do {                                                                           \
    if (const cudaError_t status = (call); status != cudaSuccess) return status; \
  } while (false)
