// The order of keys.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "hints.cuh"

namespace fairlap::topk::native {

// A bit for each of 16 signed halves that, with `flips` applied, is over its bound. From SM90 each
// of these intrinsics is one instruction for both halves of a word.
__device__ __forceinline__ uint32_t sixteen_over(uint32_t bounds, uint32_t flips,
                                                 const uint32_t* words) {
  const uint32_t minus_bounds = (-bounds & 0xffff) * 0x10001;
  uint32_t mask = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    mask += __viaddmin_u16x2(__vmaxs2(words[i] ^ flips, bounds), minus_bounds, 0x10001) << 2 * i;
  }
  return (mask | mask >> 15) & 0xffff;
}

// A rank is an unsigned integer that is smaller for a better key. All three float types are a sign
// and a magnitude, so only their size matters. NaNs order by their bits, as in CUB, unless the
// `kNegativeNans` lowest keys wrap around to the top. Then every NaN is highest, as in torch.
template <class SignedBits, uint32_t kNegativeNans>
struct Order {
  using Bits = SignedBits;
  static constexpr int kBits = 8 * sizeof(Bits), kKeysPerWord = 32 / kBits;
  static constexpr uint32_t kSign = 1u << (kBits - 1);
  static constexpr uint32_t kWorst = kSign | (kSign - 1);
  static constexpr uint32_t kEveryKey = UINT32_MAX / kWorst;  // copies a key to all of a word

  uint32_t reversal;

  __device__ explicit Order(bool largest) : reversal(largest ? UINT32_MAX : 0) {}

  __device__ uint32_t rank(int32_t key) const {
    if constexpr (kNegativeNans == 0)
      return (key ^ opaque(((key >> 31) | kSign) ^ reversal)) & kWorst;
    return (((key ^ ((key >> 31) | kSign)) - kNegativeNans) ^ reversal) & kWorst;
  }

  // The rank of one of the keys in `words`. Two 16-bit keys share most of the instructions.
  __device__ __forceinline__ uint32_t rank(const uint32_t* words, int which) const {
    const uint32_t word = words[which / kKeysPerWord];
    if constexpr (kKeysPerWord == 1) return rank(word);
    constexpr uint32_t kSignOfEachHalf = 0xbb99;
    const uint32_t ascending =
        word ^ (cuda::ptx::prmt(word, 0u, kSignOfEachHalf) | kSign * kEveryKey);
    const int shift = 16 * (which % kKeysPerWord);
    if constexpr (kNegativeNans == 0) return (ascending ^ reversal) >> shift & kWorst;
    return (((ascending >> shift) - kNegativeNans) ^ reversal) & kWorst;
  }

  __device__ Bits key(uint32_t rank) const {
    const uint32_t ascending = (rank ^ reversal) + kNegativeNans;
    return static_cast<Bits>(ascending ^ (~(static_cast<Bits>(ascending) >> 31) | kSign));
  }

  // These two return a function from the words of `kItems` keys to a bit for each that passes.
  template <int kItems>
  __device__ auto mask_of_ranks_under(uint32_t limit) const {
    // A key is compared without being ranked. Its magnitude needs reversing only if it is on the
    // same side of zero as the limit, and reversing that of any other leaves it on its own side.
    const int32_t bound = kSign - 1 - limit, magnitude = kSign - 1;
    const uint32_t flips = ((reversal ? 0 : ~magnitude) ^ (bound < 0 ? magnitude : 0)) & kWorst;
    return [*this, limit, bounds = (bound & kWorst) * kEveryKey,
            flips = flips * kEveryKey](const uint32_t* words) {
      uint32_t mask = 0;
      // The largest keys of most rows are positive, and then need no flips.
      if (kNegativeNans == 0 && kKeysPerWord == 1 && flips == 0) {
#pragma unroll
        for (int item = 0; item < kItems; ++item)
          add_if(int32_t(words[item]) > int32_t(bounds), mask, 1u << item);
        return mask;
      }
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        if constexpr (kNegativeNans > 0) {
          add_if(rank(words, item) < limit, mask, 1u << item);
        } else if constexpr (kKeysPerWord == 1) {
          add_if(int32_t(words[item] ^ flips) > int32_t(bounds), mask, 1u << item);
        } else if (item % 16 == 0) {
          mask |= sixteen_over(bounds, flips, words + item / 2) << item;
        }
      }
      return mask;
    };
  }

  template <int kItems>
  __device__ auto mask_of_rank(uint32_t rank) const {
    return [tied = key(rank) & kWorst](const uint32_t* words) {
      uint32_t mask = 0;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const uint32_t key = words[item / kKeysPerWord] >> item % kKeysPerWord * kBits & kWorst;
        add_if(key == tied, mask, 1u << item);
      }
      return mask;
    };
  }
};

// A key, as lists in shared memory hold it.
struct alignas(8) Entry {
  uint32_t rank;
  int column;
};

}  // namespace fairlap::topk::native
