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
  FAIRLAP_TOPK_INLINE T* row(uint32_t index) const {
    return static_cast<T*>(data) + index * stride;
  }
};

FAIRLAP_TOPK_INLINE int32_t clamped(int32_t count, int32_t limit) {
  return count < 0 ? 0 : count < limit ? count : limit;
}

struct PerRow {
  const int32_t* data;  // null where the call has no such tensor
  int64_t stride;

  FAIRLAP_TOPK_INLINE int32_t at(uint32_t row, int32_t otherwise) const {
    // Not __ldg: nvcc then no longer sees that a block agrees on the value, and CUB runs 9% slower.
    return data ? data[row * stride] : otherwise;
  }
};

// A number for each row: `limit`, or the row's own clamped to [0, limit].
struct Counts {
  PerRow per_row;
  int32_t limit;

  FAIRLAP_TOPK_INLINE int32_t operator()(uint32_t row) const {
    return per_row.data ? clamped(per_row.at(row, limit), limit) : limit;
  }
};

// What the sparse-attention transforms add. A page table is `values` with rows of its own.
struct Transform {
  PerRow starts, offsets, value_rows;
  int32_t value_row_count, value_width;  // within the keys' width; with no table, the keys' own
};

// The part of a row that is selected from. Columns count from its start.
struct Window {
  int32_t start, length, k, offset, value_row;

  FAIRLAP_TOPK_INLINE int32_t shifted(int32_t column) const {
    return static_cast<int32_t>(static_cast<uint32_t>(column) + offset);
  }
};

enum class KeyType : int32_t { kFloat32, kFloat16, kBfloat16, kInt32, kInt64 };
enum class TieBreak : int32_t { kAny, kSmallerIndex, kLargerIndex };

struct Problem {
  Rows keys, keys_out;      // a transform has no `keys_out`
  Rows values, values_out;  // with `values_out` alone, it gets the column indices
  Counts lengths, k;
  Transform transform;
  uint64_t key_pad, value_pad;  // bits, in the low bytes
  void* scratch;
  size_t scratch_bytes;
  int32_t rows;
  KeyType key_type;
  TieBreak tie_break;
  bool largest, sorted, padded;

  // Clamped to the keys and the page table, so that no value in a tensor leads out of bounds.
  template <bool kMayTransform = true>
  FAIRLAP_TOPK_INLINE Window window(int32_t row) const {
    // All the loads come first, so that they are in flight together.
    Window w{0, lengths.per_row.at(row, lengths.limit), k.per_row.at(row, k.limit), 0, row};
    if (!kMayTransform) return {0, clamped(w.length, lengths.limit), clamped(w.k, k.limit), 0, row};
    w.start = transform.starts.at(row, 0);
    w.offset = transform.offsets.at(row, 0);
    w.value_row = transform.value_rows.at(row, row);
    const bool has_values = 0 <= w.value_row && w.value_row < transform.value_row_count;
    const int32_t width = has_values ? transform.value_width : 0;
    w.start = clamped(w.start, width);
    return {w.start, clamped(w.length, width - w.start), clamped(w.k, k.limit), w.offset,
            has_values ? w.value_row : 0};
  }
};

}  // namespace fairlap::topk
