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

FAIRLAP_TOPK_INLINE int64_t least(int64_t a, int64_t b, int64_t c) {
  return a < b && a < c ? a : b < c ? b : c;
}

FAIRLAP_TOPK_INLINE int64_t greatest(int64_t a, int64_t b, int64_t c) {
  return -least(-a, -b, -c);
}

// An int32 or an int64, as little-endian words.
struct Words {
  int32_t low, high;
  bool is_wide;

  FAIRLAP_TOPK_INLINE int32_t saturated() const {
    return !is_wide || high == low >> 31 ? low : high < 0 ? INT32_MIN : INT32_MAX;
  }
};

struct PerRow {
  const int32_t* data;  // null where the call has no such tensor
  int64_t stride;       // in words
  bool is_wide;         // the tensor is int64

  // Apart from `saturated`, so that several loads can be in flight before the first is used.
  FAIRLAP_TOPK_INLINE Words at(uint32_t row, int32_t otherwise) const {
    // Not __ldg: nvcc then no longer sees that a block agrees on the value, and CUB runs 9% slower.
    const int32_t* words = data + row * stride;
    return {data ? words[0] : otherwise, is_wide ? words[1] : 0, is_wide};
  }
};

// A number for each row: `limit`, or the row's own clamped to [0, limit].
struct Counts {
  PerRow per_row;
  int32_t limit;

  FAIRLAP_TOPK_INLINE int32_t operator()(uint32_t row) const {
    return per_row.data ? clamped(per_row.at(row, limit).saturated(), limit) : limit;
  }
};

// What the sparse-attention transforms add. A page table is `values` with rows of its own.
struct Transform {
  PerRow starts, offsets, value_rows, value_starts;
  Rows indices_out;                      // gets the indices before their translation
  int32_t value_row_count, value_width;  // with no table, those of the keys
  int32_t page_bits;

  // `page` is the table's entry for `index`. The result wraps, as int32 arithmetic does in torch.
  FAIRLAP_TOPK_INLINE int32_t place_in(int32_t page, int32_t index) const {
    const uint32_t within = index & ((1u << page_bits) - 1);
    return static_cast<int32_t>(static_cast<uint32_t>(page) << page_bits | within);
  }
};

// The part of a row that is selected from. Columns count from its start.
struct Window {
  int32_t start, length, k;
  int32_t offset;                  // from a column to its index
  int32_t value_row, value_start;  // where index 0 has its value, or its page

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
  // The bit patterns of NaN that have the sign set, if they rank highest as in torch. Otherwise 0.
  uint32_t negative_nans;

  // Cut to the keys and the page table, so that no value in a tensor leads out of bounds.
  template <bool kMayTransform = true>
  FAIRLAP_TOPK_INLINE Window window(int32_t row) const {
    // All the loads come first, so that they are in flight together.
    const Words length = lengths.per_row.at(row, lengths.limit);
    const Words wanted = k.per_row.at(row, k.limit);
    if (!kMayTransform) {
      const int32_t keys_there = clamped(length.saturated(), lengths.limit);
      return {0, keys_there, clamped(wanted.saturated(), k.limit), 0, row, 0};
    }
    const Transform& t = transform;
    const Words start = t.starts.at(row, 0), offset = t.offsets.at(row, 0);
    const Words batch = t.value_rows.at(row, row), entry = t.value_starts.at(row, 0);

    Window w{start.saturated(), length.saturated(), clamped(wanted.saturated(), k.limit),
             offset.low,        batch.saturated(),  entry.saturated()};
    if (!t.value_starts.data) w.value_start = w.start;
    // Of the indices in [0, length), those in [first, end) have both a key and a table entry.
    const int64_t page = 1 << t.page_bits;
    const int64_t first = greatest(0, -int64_t{w.start}, -page * w.value_start);
    const int64_t end = least(w.length, int64_t{lengths.limit} - w.start,
                              page * (int64_t{t.value_width} - w.value_start));
    if (first >= end || w.value_row < 0 || w.value_row >= t.value_row_count) return {0, 0, w.k};
    w.offset = w.shifted(first);
    w.start += first;
    w.length = end - first;
    return w;
  }
};

}  // namespace fairlap::topk
