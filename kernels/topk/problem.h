// One call of a top-k op, as op.cpp describes it.
#pragma once

#include "../common/tensor.h"

// Each GPU build chooses, because code that a call does not use still adds up to 1 us to a cold
// launch.
#ifndef TOPK_MAY_HAVE_INT64
#define TOPK_MAY_HAVE_INT64 1
#define TOPK_MAY_DERIVE_LENGTHS 1
#endif

namespace fairlap::topk {

constexpr bool kMayHaveInt64 = TOPK_MAY_HAVE_INT64;
constexpr bool kMayDeriveLengths = TOPK_MAY_DERIVE_LENGTHS;
constexpr int kMaxNativeK = 4096;  // mirrored by harness/fairlap/topk/native.py

// An integer of that size, for items that are only moved.
template <int kBytes>
using SizedInt = std::conditional_t<
    kBytes == 1, int8_t,
    std::conditional_t<kBytes == 2, int16_t, std::conditional_t<kBytes == 8, int64_t, int32_t>>>;

FAIRLAP_INLINE int32_t clamped(int32_t count, int32_t limit) {
  return count < 0 ? 0 : count < limit ? count : limit;
}

FAIRLAP_INLINE uint32_t least(uint32_t a, uint32_t b) {
  return a < b ? a : b;
}

// How far `end` lies past `start`, or 0. Between any two int32s that fits.
FAIRLAP_INLINE uint32_t span(int32_t start, int32_t end) {
  return start < end ? static_cast<uint32_t>(end) - start : 0;
}

// A row's number modulo 2^32.
FAIRLAP_INLINE int32_t wrapped(const IntColumn& column, uint32_t row, int32_t otherwise) {
  // Not __ldg: nvcc then no longer sees that a block agrees on the value, and CUB runs 9% slower.
  return column.data ? *column.row<const int32_t>(row) : otherwise;
}

// A row's number, or the nearest int32.
FAIRLAP_INLINE int32_t saturated(const IntColumn& column, uint32_t row, int32_t otherwise) {
  const int32_t low = wrapped(column, row, otherwise);
  const bool has_high = kMayHaveInt64 && column.is_int64;
  const int32_t high = has_high ? column.row<const int32_t>(row)[1] : low >> 31;
  return high == low >> 31 ? low : high < 0 ? INT32_MIN : INT32_MAX;
}

// A number for each row: `limit`, or the row's own clamped to [0, limit].
struct Counts {
  IntColumn per_row;
  int32_t limit;

  FAIRLAP_INLINE int32_t operator()(uint32_t row) const {
    return per_row.data ? clamped(saturated(per_row, row, limit), limit) : limit;
  }
};

// What the sparse-attention transforms add. A page table is `values` with rows of its own.
struct Transform {
  IntColumn starts, offsets, value_rows, value_starts;
  AnyMatrix indices_out;  // gets the indices before their translation
  int32_t value_row_count, value_width;
  int32_t page_bits;
  int32_t next_n, compress_ratio;  // `lengths` has one for each request, which owns next_n rows
  bool lengths_are_ends;

  bool derives_lengths() const { return next_n > 1 || compress_ratio > 1 || lengths_are_ends; }
  bool has_int64() const {
    return starts.is_int64 || offsets.is_int64 || value_rows.is_int64 || value_starts.is_int64;
  }

  FAIRLAP_INLINE uint32_t request_of(uint32_t row) const {
    return kMayDeriveLengths && next_n > 1 ? row / next_n : row;
  }

  // `given` is the row's entry in `lengths`. A request's earlier rows see fewer of its tokens.
  FAIRLAP_INLINE uint32_t length_of(uint32_t row, int32_t start, int32_t given) const {
    if (!kMayDeriveLengths) return span(0, given);
    if (lengths_are_ends) return span(start, given);
    const int32_t later_rows = next_n > 1 ? next_n - 1 - row % next_n : 0;
    return compress_ratio > 1 ? span(later_rows, given) / compress_ratio : span(later_rows, given);
  }

  // `page` is the table's entry for `index`. The result wraps, as int32 arithmetic does in torch.
  FAIRLAP_INLINE int32_t place_in(int32_t page, int32_t index) const {
    const uint32_t within = index & ((1u << page_bits) - 1);
    return static_cast<int32_t>(static_cast<uint32_t>(page) << page_bits | within);
  }
};

// The part of a row that is selected from. Columns count from its start.
struct Window {
  int32_t start, length, k;
  int32_t offset;                  // from a column to its index
  int32_t value_row, value_start;  // where index 0 has its value, or its page

  FAIRLAP_INLINE int32_t shifted(int32_t column) const {
    return static_cast<int32_t>(static_cast<uint32_t>(column) + offset);
  }
};

enum class TieBreak : int32_t { kAny, kSmallerIndex, kLargerIndex };

struct Problem {
  Scratch scratch;
  int32_t* fallbacks;            // if not null, `native` adds 1 for each row whose sample misled it
  AnyMatrix keys, keys_out;      // a transform has no `keys_out`
  AnyMatrix values, values_out;  // with `values_out` alone, it gets the column indices
  Counts lengths, k;
  Transform transform;
  uint64_t key_pad, value_pad;  // bits, in the low bytes
  int32_t rows;
  Dtype key_type;
  TieBreak tie_break;
  bool largest, sorted, padded;
  // The bit patterns of NaN that have the sign set, if they rank highest as in torch. Otherwise 0.
  uint32_t negative_nans;

  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_INLINE Window window(int32_t row) const {
    return cut<kIsTransform, kHasTable>(row, requested<kIsTransform, kHasTable>(row));
  }

  // As the tensors have it. This only loads, so the loads are in flight together.
  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_INLINE Window requested(int32_t row) const {
    const int32_t request = kIsTransform ? transform.request_of(row) : row;
    return {kIsTransform ? saturated(transform.starts, row, 0) : 0,
            saturated(lengths.per_row, request, kIsTransform ? INT32_MAX : lengths.limit),
            saturated(k.per_row, row, k.limit),
            kIsTransform && !kHasTable ? wrapped(transform.offsets, row, 0) : 0,
            kHasTable ? saturated(transform.value_rows, row, request) : row,
            kHasTable ? saturated(transform.value_starts, row, 0) : 0};
  }

  // Cut to the keys and the page table, so that no value in a tensor leads out of bounds.
  template <bool kIsTransform, bool kHasTable>
  FAIRLAP_INLINE Window cut(int32_t row, Window w) const {
    const int32_t wanted = clamped(w.k, k.limit);
    if (!kIsTransform) return {0, clamped(w.length, lengths.limit), wanted, 0, w.value_row, 0};

    // Of the indices in [0, length), those in [first, end) have a key, and an entry in any table.
    const uint32_t length = transform.length_of(row, w.start, w.length);
    uint32_t first = span(w.start, 0), end = least(length, span(w.start, lengths.limit));
    if (kHasTable) {
      const uint32_t max_pages = (1u << 31) >> transform.page_bits;
      const auto tokens = [&](uint32_t pages) {
        return least(pages, max_pages) << transform.page_bits;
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
