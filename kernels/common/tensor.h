// How a kernel sees a tensor: rows that lie a fixed number of bytes apart.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FAIRLAP_INLINE __host__ __device__ __forceinline__
#else
#define FAIRLAP_INLINE inline
#endif

namespace fairlap {

enum class Dtype : int32_t {
  kFloat32,
  kFloat16,
  kBfloat16,
  kInt32,
  kInt64,
  kInt8,
  kInt16,
  kFloat64
};

constexpr bool is_float(Dtype dtype) {
  return dtype <= Dtype::kBfloat16 || dtype == Dtype::kFloat64;
}

FAIRLAP_INLINE int32_t nearest_int32(int64_t value) {
  return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
}

// Strides count bytes, and rows are unsigned, which makes an address two GPU instructions.
template <class T>
struct Rows {
  T* data;  // null where the call has no such tensor
  int64_t stride;

  template <class Item = T>
  FAIRLAP_INLINE Item* row(uint32_t index) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    return reinterpret_cast<Item*>(reinterpret_cast<Byte*>(data) + index * stride);
  }
};

template <class T>
struct Column : Rows<T> {
  FAIRLAP_INLINE T& operator[](uint32_t index) const { return *this->row(index); }
};

template <class T>
struct Matrix : Rows<T> {
  int32_t width;
  FAIRLAP_INLINE T* operator[](uint32_t index) const { return this->row(index); }
};

// A column of int32 or int64.
struct IntColumn : Rows<const void> {
  bool is_int64;

  FAIRLAP_INLINE int64_t value_or(uint32_t index, int64_t otherwise) const {
    if (!data) return otherwise;
    return is_int64 ? *row<const int64_t>(index) : *row<const int32_t>(index);
  }
};

// A matrix whose dtype varies from call to call.
struct AnyMatrix : Rows<void> {
  int32_t item_bytes;  // 0 where the call has no such tensor. An empty one has null data too

  int64_t stride_in_items() const { return item_bytes ? stride / item_bytes : 0; }
};

// Device memory in any state. Every op's problem begins with this, where its caller finds it.
struct Scratch {
  void* data;
  size_t bytes;

  // As in CUB, an entry point that lacks its scratch only says how much it needs. Python can ask
  // without ever causing a launch, by passing a nonzero `bytes`.
  bool ask_for(size_t needed) {
    if (data) return false;
    const bool is_asked = bytes;
    bytes = needed;
    return needed || is_asked;
  }
};

}  // namespace fairlap
