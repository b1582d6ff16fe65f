// The order of keys.
#pragma once

#include <cstdint>

namespace fairlap::topk::native {

// A rank is an unsigned integer that is smaller for a better key. All three float types are a sign
// and a magnitude, so only their size matters. NaNs order by their bits, as in CUB, unless the
// `kNegativeNans` lowest keys wrap around to the top. Then every NaN is highest, as in torch.
template <class SignedBits, uint32_t kNegativeNans>
struct Order {
  using Bits = SignedBits;
  static constexpr int kBits = 8 * sizeof(Bits);
  static constexpr uint32_t kSign = 1u << (kBits - 1);
  static constexpr uint32_t kWorst = kSign | (kSign - 1);

  uint32_t reversal;

  __device__ explicit Order(bool largest) : reversal(largest ? kWorst : 0) {}
  __device__ uint32_t rank(int32_t key) const {
    return (((key ^ ((key >> 31) | kSign)) - kNegativeNans) ^ reversal) & kWorst;
  }
  __device__ Bits key(uint32_t rank) const {
    const uint32_t ascending = (rank ^ reversal) + kNegativeNans;
    return static_cast<Bits>(ascending ^ (ascending & kSign ? kSign : kWorst));
  }

  // Returns a test of rank(key) < limit.
  __device__ auto better_than(uint32_t limit) const {
    if constexpr (kNegativeNans > 0) {
      return [*this, limit](int32_t key) { return rank(key) < limit; };
    } else {
      // Two instructions. A magnitude needs reversing only for a key on the same side of zero as
      // the limit, and reversing that of any other leaves it on its own side.
      const int32_t bound = kSign - 1 - limit, magnitude = kSign - 1;
      const int32_t flips = (reversal ? 0 : ~magnitude) ^ (bound < 0 ? magnitude : 0);
      return [flips, bound](int32_t key) { return (key ^ flips) > bound; };
    }
  }
};

}  // namespace fairlap::topk::native
