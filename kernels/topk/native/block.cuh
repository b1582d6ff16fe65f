// What a block that works on one row keeps in shared memory. It reuses each region:
//
//                 while sampling         while selecting             while writing
//   histogram     the sample's counts    the candidates' counts      the selected keys' places
//   stages        the row's first keys   keys in flight, or a row    one buffer of a sort
//   entries       the sample             the candidates              its other buffer
#pragma once

#include <algorithm>
#include <cuda/std/bit>
#include <cuda/std/utility>

#include "../../common/launch.cuh"
#include "histogram.cuh"
#include "order.cuh"
#include "row.cuh"

namespace fairlap::topk::native {

inline int divide_up(int64_t dividend, int divisor) {
  return (dividend + divisor - 1) / divisor;
}

inline int round_up(int value, int multiple) {
  return divide_up(value, multiple) * multiple;
}

// The start of a block's shared memory. The host sizes the rest for each call, because smaller
// blocks fit more rows on an SM.
struct SharedHeader {
  BlockScan::Storage scan;
  Bin found;
  uint32_t best_candidate, guess;
};

struct SharedLayout {
  uint8_t digit_bits;
  uint8_t octave_bits;  // a key's mantissa has so many
  uint16_t capacity;    // of the list of entries
  int stages_offset, entries_offset, bytes;

  SharedLayout(int slots, int digit_bits, int octave_bits, int stage_bytes, int capacity)
      : digit_bits(digit_bits), octave_bits(octave_bits), capacity(capacity) {
    const int chosen_bytes = slots * sizeof(uint16_t);
    stages_offset = round_up(
        sizeof(SharedHeader) + std::max(histogram_bytes(digit_bits), chosen_bytes), kLineBytes);
    entries_offset = stages_offset + round_up(stage_bytes, kLineBytes);
    bytes = entries_offset + capacity * sizeof(Entry);
  }
};

class Block {
  char* const shared;
  const SharedLayout& layout;

 public:
  BlockScan scan;

  __device__ explicit Block(const SharedLayout& layout)
      : shared(dynamic_shared_memory()), layout(layout), scan(at<SharedHeader>(0)->scan) {}

  __device__ int capacity() const { return layout.capacity; }
  __device__ int octave_bits() const { return layout.octave_bits; }
  __device__ int warp() const { return scan.warp; }
  __device__ int threads() const { return scan.threads; }
  __device__ void sync() const { scan.sync(); }

  // Idle warps would still take turns at the scheduler. Returns whether this one must leave.
  // All must name the same number, and the block must have that many.
  __device__ bool keep_warps(int warps, bool is_in_cluster) {
    scan.shrink_to(warps, is_in_cluster);
    return warp() >= warps;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(int count, Visit visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += threads()) visit(i);
  }

  __device__ Bin& found() const { return at<SharedHeader>(0)->found; }
  __device__ uint32_t& best_candidate() const { return at<SharedHeader>(0)->best_candidate; }
  __device__ uint32_t& guess() const { return at<SharedHeader>(0)->guess; }
  template <int kCountsPerThread>
  __device__ Histogram<kCountsPerThread> histogram() const {
    return Histogram<kCountsPerThread>::in(at<char>(sizeof(SharedHeader)), layout.digit_bits);
  }
  // The selected items' places in their tile. They overwrite the histogram.
  __device__ uint16_t* chosen() const { return at<uint16_t>(sizeof(SharedHeader)); }
  __device__ char* stages() const { return at<char>(layout.stages_offset); }
  __device__ Entry* entries() const { return at<Entry>(layout.entries_offset); }

 private:
  __device__ static char* dynamic_shared_memory() {
    extern __shared__ __align__(kLineBytes) uint4 memory[];
    return reinterpret_cast<char*>(keep_in_register(memory));
  }

  template <class T>
  __device__ T* at(int offset) const {
    return reinterpret_cast<T*>(shared + offset);
  }
};

}  // namespace fairlap::topk::native
