// One call of the Python op. Mirrored by harness/fairlap/topk/problem.py.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FAIRLAP_TOPK_INLINE __host__ __device__ __forceinline__
#else
#define FAIRLAP_TOPK_INLINE inline
#endif

// Each GPU build chooses. The code that reads int64 tensors adds up to 1 us to a cold launch.
#ifndef TOPK_MAY_HAVE_INT64
#define TOPK_MAY_HAVE_INT64 1
#endif

namespace fairlap::topk {

constexpr bool kMayHaveInt64 = TOPK_MAY_HAVE_INT64;

// An integer of that size, for items that are only moved.
template <int kBytes>
using SizedInt = std::conditional_t<
    kBytes == 1, int8_t,
    std::conditional_t<kBytes == 2, int16_t, std::conditional_t<kBytes == 8, int64_t, int32_t>>>;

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

FAIRLAP_TOPK_INLINE uint32_t least(uint32_t a, uint32_t b) {
  return a < b ? a : b;
}

// How far `end` lies past `start`, or 0. Between any two int32s that fits.
FAIRLAP_TOPK_INLINE uint32_t span(int32_t start, int32_t end) {
  return start < end ? static_cast<uint32_t>(end) - start : 0;
}

struct PerRow {
  const int32_t* data;  // null where the call has no such tensor
  int64_t stride;       // in items of 32 bits
  bool is_int64;

  // An int64's low half.
  FAIRLAP_TOPK_INLINE int32_t wrapped(uint32_t row, int32_t otherwise) const {
    // Not __ldg: nvcc then no longer sees that a block agrees on the value, and CUB runs 9% slower.
    return data ? data[row * stride] : otherwise;
  }

  // An int64 is clamped to int32.
  FAIRLAP_TOPK_INLINE int32_t at(uint32_t row, int32_t otherwise) const {
    const int32_t low = wrapped(row, otherwise);
    const int32_t high = kMayHaveInt64 && is_int64 ? data[row * stride + 1] : low >> 31;
    return high == low >> 31 ? low : high < 0 ? INT32_MIN : INT32_MAX;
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
  PerRow starts, offsets, value_rows, value_starts;
  Rows indices_out;  // gets the indices before their translation
  int32_t value_row_count, value_width;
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

enum class KeyType : int32_t {
  kFloat32,
  kFloat16,
  kBfloat16,
  kInt32,
  kInt64,
  kInt8,
  kInt16,
  kFloat64
};
enum class TieBreak : int32_t { kAny, kSmallerIndex, kLargerIndex };

struct Problem {
  Rows keys, keys_out;      // a transform has no `keys_out`
  Rows values, values_out;  // with `values_out` alone, it gets the column indices
  Counts lengths, k;
  Transform transform;
  uint64_t key_pad, value_pad;  // bits, in the low bytes
  void* scratch;
  size_t scratch_bytes;
  int32_t* fallbacks;  // if not null, `native` adds 1 for each row whose sample misled it
  int32_t rows;
  KeyType key_type;
  TieBreak tie_break;
  bool largest, sorted, padded;
  // The bit patterns of NaN that have the sign set, if they rank highest as in torch. Otherwise 0.
  uint32_t negative_nans;

  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_TOPK_INLINE Window window(int32_t row) const {
    return cut<kIsTransform, kHasTable>(requested<kIsTransform, kHasTable>(row));
  }

  // As the tensors have it. This only loads, so the loads are in flight together.
  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_TOPK_INLINE Window requested(int32_t row) const {
    return {kIsTransform ? transform.starts.at(row, 0) : 0,
            lengths.per_row.at(row, lengths.limit),
            k.per_row.at(row, k.limit),
            kIsTransform && !kHasTable ? transform.offsets.wrapped(row, 0) : 0,
            kHasTable ? transform.value_rows.at(row, row) : row,
            kHasTable ? transform.value_starts.at(row, 0) : 0};
  }

  // Cut to the keys and the page table, so that no value in a tensor leads out of bounds.
  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_TOPK_INLINE Window cut(Window w) const {
    const int32_t wanted = clamped(w.k, k.limit);
    if (!kIsTransform) return {0, clamped(w.length, lengths.limit), wanted, 0, w.value_row, 0};

    // Of the indices in [0, length), those in [first, end) have a key, and an entry in any table.
    uint32_t first = span(w.start, 0), end = least(span(0, w.length), span(w.start, lengths.limit));
    if (kHasTable) {
      const uint32_t most_pages = (1u << 31) >> transform.page_bits;
      const auto tokens = [&](uint32_t pages) {
        return least(pages, most_pages) << transform.page_bits;
      };
      const uint32_t before_the_table = tokens(span(w.value_start, 0));
      if (first < before_the_table) first = before_the_table;
      end = least(end, tokens(span(w.value_start, transform.value_width)));
      if (static_cast<uint32_t>(w.value_row) >= uint32_t(transform.value_row_count)) end = 0;
    }
    const bool is_empty = first >= end;
    return {is_empty ? 0 : static_cast<int32_t>(w.start + first),
            is_empty ? 0 : static_cast<int32_t>(end - first),
            wanted,
            w.shifted(first),
            w.value_row,
            w.value_start};
  }
};

}  // namespace fairlap::topk
