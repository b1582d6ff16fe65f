// Stands in for as much of torch as vLLM's top_k_per_row.cu names. Its prefill function, the only
// one that is called, needs just the pointers and the stream.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#define STD_TORCH_CHECK(...)

inline thread_local cudaStream_t current_stream;
inline cudaStream_t get_current_cuda_stream() {
  return current_stream;
}

namespace torch::headeronly {
enum class ScalarType { Int, Float };
}

namespace torch::stable {

struct Tensor {
  void* data;

  template <class T>
  T* mutable_data_ptr() const {
    return static_cast<T*>(data);
  }
  template <class T>
  const T* const_data_ptr() const {
    return static_cast<T*>(data);
  }
  int64_t size(int) const { return 0; }
  int64_t numel() const { return 0; }
  int device() const { return 0; }
  int get_device_index() const { return 0; }
};

inline Tensor empty(std::initializer_list<int64_t>, headeronly::ScalarType, std::nullopt_t, int) {
  return {};
}

namespace accelerator {
struct DeviceGuard {
  explicit DeviceGuard(int) {}
};
}  // namespace accelerator

}  // namespace torch::stable
