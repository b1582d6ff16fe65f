// One call of the Python op. Mirrored by harness/fairlap/topk/problem.py.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FAIRLAP_TOPK_INLINE __host__ __device__ __forceinline__
#else
#define FAIRLAP_TOPK_INLINE inline
#endif

namespace fairlap::topk {

struct Rows {
  void* data;
  int64_t stride;      // in items
  int32_t item_bytes;  // 0 where the call has no such tensor

  template <class T>
  FAIRLAP_TOPK_INLINE T* row(int64_t index) const {
    return static_cast<T*>(data) + index * stride;
  }
};

// A number for each row: `limit`, or the row's own clamped to [0, limit].
struct Counts {
  const int32_t* per_row;
  int64_t stride;
  int32_t limit;

  FAIRLAP_TOPK_INLINE int32_t operator()(int64_t row) const {
    if (!per_row) return limit;
    const int32_t count = per_row[row * stride];
    return count < 0 ? 0 : count < limit ? count : limit;
  }
};

enum class KeyType : int32_t { kFloat32, kFloat16, kBfloat16, kInt32, kInt64 };
enum class TieBreak : int32_t { kAny, kSmallerIndex, kLargerIndex };

struct Problem {
  Rows keys, keys_out;
  Rows values, values_out;  // with `values_out` alone, it gets the column indices
  Counts lengths, k;
  uint64_t key_pad, value_pad;  // bits, in the low bytes
  void* scratch;
  size_t scratch_bytes;
  int32_t rows;
  KeyType key_type;
  TieBreak tie_break;
  bool largest, sorted, padded;
};

}  // namespace fairlap::topk
