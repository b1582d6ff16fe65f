// What our callers of other projects' top-k kernels share. Every tensor is contiguous.
#pragma once

#include <exception>
#include <string>

#include "../common/cuda_status.cuh"
#include "../topk/problem.h"

namespace fairlap::topk {

template <class T>
T* data_of(const AnyMatrix& rows) {
  return static_cast<T*>(rows.data);
}

inline int32_t* data_of(const IntColumn& column) {
  return const_cast<int32_t*>(column.row<const int32_t>(0));
}

// Runs `launch`, which may report an error by throwing.
template <class Launch>
const char* status_of(Launch launch) {
  try {
    launch();
  } catch (const std::exception& error) {
    static thread_local std::string message;
    return (message = error.what()).c_str();
  }
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

}  // namespace fairlap::topk
