// How keys get from global memory to registers: by way of shared memory.
//
// A warp copies a stretch of a row with coalesced cp.async. Each lane then reads *consecutive* keys
// from the copy, so thread order is column order, and a plain scan keeps that order. The copy also
// lets a thread look up a key by a computed index, which registers do not.
#pragma once

#include <cuda_pipeline.h>

#include <cuda/ptx>

#include "../../common/warp.cuh"
#include "hints.cuh"

namespace fairlap::topk::native {

constexpr int kVectorBytes = 16;

// The lowest `count` bits, for any count.
__device__ inline uint32_t low_bits(int count) {
  return __funnelshift_lc(UINT32_MAX, 0, max(count, 0));
}

__device__ inline int highest_bit(uint32_t mask) {
  return cuda::ptx::bfind(mask);
}

// From the highest down.
template <class Visit>
__device__ __forceinline__ void for_each_bit(uint32_t mask, Visit visit) {
#pragma unroll 1
  while (mask) {
    const int bit = highest_bit(mask);
    mask ^= 1u << bit;
    visit(bit);
  }
}

// Keys at the positions [begin, end) of an aligned address.
template <class Bits>
struct Span {
  const Bits* origin;
  int begin, end;

  __device__ static Span of(const Bits* keys, int length) {
    const int begin = reinterpret_cast<uintptr_t>(keys) % kVectorBytes / sizeof(Bits);
    return {keys - begin, begin, begin + length};
  }

  // The part that lies within `size` positions from `first`, which becomes its position 0.
  __device__ Span part(int first, int size) const {
    return {origin + first, max(begin - first, 0), min(end - first, size)};
  }

  // A bit for each of the 32 positions from `first` that holds a key.
  __device__ uint32_t keys_from(int first) const {
    return low_bits(end - first) & ~low_bits(begin - first);
  }
};

// A buffer for `Items` keys per thread of a block.
template <class Bits, int Items>
struct Stage {
  static constexpr int kItems = Items, kStretch = kWarpSize * kItems;
  static constexpr int kThreadBytes = kItems * sizeof(Bits), kVectors = kThreadBytes / kVectorBytes;
  static constexpr int kVectorKeys = kVectorBytes / sizeof(Bits);

  struct Words {
    uint32_t of[kThreadBytes / sizeof(uint32_t)];
  };

  char* buffer;

  // Starts to copy the warp's stretch, from the position `start`. What is not a key stays as it is.
  __device__ __forceinline__ void copy(int warp, Span<Bits> span, int start) const {
    constexpr int kRound = kWarpSize * kVectorKeys;
    char* stretch = buffer + warp * kWarpSize * kThreadBytes;
    const int own = opaque(swizzled(lane_rank() * kVectorBytes));
    const int first = start + lane_rank() * kVectorKeys;
    const Bits* from = opaque(span.origin + first);
    const auto copy_vector = [&](int i) {
      // The swizzle of a sum is that of its terms, since they have no bits in common.
      const int round = i * kWarpSize * kVectorBytes;
      __pipeline_memcpy_async(stretch + (own ^ swizzled(round) - round) + round, from + i * kRound,
                              kVectorBytes);
    };
    if (__builtin_expect(span.begin <= start && start + kStretch <= span.end, 1)) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) copy_vector(i);
      return;
    }
    if (start >= span.end) return;
    const int whole_begin = (span.begin + kVectorKeys - 1) & -kVectorKeys;
    const int whole_end = span.end & -kVectorKeys;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (whole_begin <= first + i * kRound && first + i * kRound < whole_end) copy_vector(i);
    }
    // A vector that sticks out of the row is copied key by key.
    const int lane = lane_rank(), head = whole_begin - span.begin;
    const int position =
        lane < head ? span.begin + lane : max(whole_begin, whole_end) + lane - head;
    if (position < span.end && unsigned(position - start) < kStretch) {
      *reinterpret_cast<Bits*>(stretch + swizzled((position - start) * sizeof(Bits))) =
          __ldg(span.origin + position);
    }
  }

  // The thread's own keys, once the warp's copy has arrived.
  __device__ __forceinline__ Words read() const {
    Words words;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const uint4 vector = *reinterpret_cast<const uint4*>(own_at(i * kVectorBytes));
      uint32_t* four = words.of + 4 * i;
      four[0] = vector.x, four[1] = vector.y, four[2] = vector.z, four[3] = vector.w;
    }
    return words;
  }

  __device__ Bits own_key(int item) const {
    return *reinterpret_cast<const Bits*>(own_at(item * sizeof(Bits)));
  }

  // `place` counts from the start of the buffer.
  __device__ Bits key(int place) const {
    return *reinterpret_cast<const Bits*>(buffer + swizzled(place * sizeof(Bits)));
  }

 private:
  // Permutes a thread's vectors, so that neighbouring threads read from different banks.
  __device__ static int swizzled(int offset) {
    return offset ^ (offset >> 3 & (kVectors - 1) * kVectorBytes);
  }

  __device__ const char* own_at(int offset) const {
    return buffer + (opaque(swizzled(threadIdx.x * kThreadBytes)) ^ offset);
  }
};

// Waits for the warp's copies, except those of its last `kPending` commits.
template <int kPending>
__device__ void wait_for_copies() {
  __pipeline_wait_prior(kPending);
  __syncwarp();
}

// Copies that nobody will read must still land before their memory is used again.
__device__ inline void abandon_copies() {
  __pipeline_commit();
  wait_for_copies<0>();
}

}  // namespace fairlap::topk::native
