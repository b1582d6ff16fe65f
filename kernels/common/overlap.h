// Whether tensors share memory. It is exact, because engines pass the columns of one matrix.
#pragma once

#include <cstdint>

namespace fairlap {

struct Footprint {
  void* data;  // null if it is empty
  int64_t rows, stride, row_bytes;

  int64_t start_of(int64_t row) const { return reinterpret_cast<intptr_t>(data) + row * stride; }
  int64_t end() const { return start_of(rows - 1) + row_bytes; }

  bool touches(int64_t start, int64_t bytes) const {
    const int64_t past_first_row = start - (start_of(0) + row_bytes);
    // The first row that ends after `start`.
    const int64_t row = past_first_row < 0 ? 0 : stride ? past_first_row / stride + 1 : rows;
    return row < rows && start_of(row) < start + bytes;
  }
};

inline bool overlaps_itself(const Footprint& a) {
  return a.rows > 1 && a.stride < a.row_bytes;
}

inline bool overlap(const Footprint& a, const Footprint& b) {
  if (!a.data || !b.data || a.end() <= b.start_of(0) || b.end() <= a.start_of(0)) return false;
  // With equal strides, any two rows that overlap can be moved back until one is the first.
  if (a.stride == b.stride)
    return b.touches(a.start_of(0), a.row_bytes) || a.touches(b.start_of(0), b.row_bytes);
  for (int64_t row = 0; row < a.rows; ++row) {
    if (b.touches(a.start_of(row), a.row_bytes)) return true;
  }
  return false;
}

}  // namespace fairlap
