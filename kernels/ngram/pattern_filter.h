// Tells, from a few hashes, that a position of the corpus cannot give any row the match it needs.
//
// A row that needs n tokens sets the bit for n at the hash of each of its newest 1, 2, ... n
// tokens. A position starts with every length possible. Each hash of its own newest tokens clears
// the lengths that are not set there, and it passes if any is left.
#pragma once

#include "tables.h"

namespace fairlap::ngram {

class PatternFilter {
 public:
  static constexpr int kDepth = 8;  // a row that needs more is treated as needing this many

  // Bit n - 1 stands for a match of n tokens.
  using Lengths = uint32_t;
  static constexpr Lengths kAllLengths = (1u << kDepth) - 1;

  FAIRLAP_INLINE void clear(int thread, int threads) { clear_words(slots_, thread, threads); }

  // Lets through every position whose newest `needed` tokens are `token_at(1)`, `token_at(2)`, ...
  template <class TokenAt>
  FAIRLAP_INLINE void admit(int needed, TokenAt token_at) {
    const int length = smaller(needed, kDepth);
    ReverseHash text;
    uint32_t tokens[kDepth];  // read first, so that no read waits for a write
    for (int i = 0; i < kDepth; ++i) tokens[i] = token_at(smaller(i + 1, length));
    for (int i = 0; i < kDepth; ++i) {
      if (i == length) break;
      const uint32_t slot = text.prepend(tokens[i]) >> kSlotShift;
#ifdef __CUDA_ARCH__
      atomicOr(reinterpret_cast<uint32_t*>(slots_) + slot / 4, 1u << (length - 1 + slot % 4 * 8));
#else
      slots_[slot] |= 1u << (length - 1);
#endif
    }
  }

  // What is left of `lengths` after the hash of a position's newest n tokens. The lengths under n
  // are `settled`: no more tokens can rule them out.
  FAIRLAP_INLINE Lengths sift(Lengths lengths, Lengths settled, uint32_t hash) const {
    return lengths & (slots_[hash >> kSlotShift] | settled);
  }

  // Whether the `depth` tokens up to `newest` leave any length.
  template <class T>
  FAIRLAP_INLINE bool passes(const T* newest, int depth) const {
    Lengths lengths = kAllLengths;
    ReverseHash text;
    for (int i = 0; i < depth; ++i)
      lengths = sift(lengths, (1u << i) - 1, text.prepend(newest[-i]));
    return lengths != 0;
  }

 private:
  static constexpr int kSlotShift = 18;  // for 256 rows, about 1% pass by chance

  alignas(16) uint8_t slots_[1 << (32 - kSlotShift)];
};

}  // namespace fairlap::ngram
