// What the trie's and the filter's hash tables share. On the GPU a block's threads fill one table
// together, in shared memory. On the CPU each thread has its own.
#pragma once

#include "match.h"

namespace fairlap::ngram {

// Multiplicative hashing, one token at a time. The high bits are the good ones.
constexpr uint32_t kTokenFactor = 0x9e3779b1u, kHashFactor = 0x2c9277b5u;
FAIRLAP_INLINE uint32_t hash_on(uint32_t hash, uint32_t token) {
  return hash * kHashFactor + token * kTokenFactor;
}

// What hash_on gives for a text, from its tokens in reverse.
struct ReverseHash {
  uint32_t hash = 0, factor = kTokenFactor;

  FAIRLAP_INLINE uint32_t prepend(uint32_t token) {
    hash += token * factor;
    factor *= kHashFactor;
    return hash;
  }
};

// Sets whole words of 16 bytes to zero, as one of several threads.
template <class Word, int kWords>
FAIRLAP_INLINE void clear_words(Word (&words)[kWords], int thread, int threads) {
  struct alignas(16) [[gnu::may_alias]] Zeros {
    uint32_t parts[4];
  };
  static_assert(sizeof words % sizeof(Zeros) == 0);
  FAIRLAP_NO_UNROLL
  for (unsigned i = thread; i < sizeof words / sizeof(Zeros); i += threads) {
    reinterpret_cast<Zeros*>(words)[i] = {};
  }
}

FAIRLAP_INLINE uint32_t store_if_zero(uint32_t& word, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(&word, 0, value);
#else
  const uint32_t old = word;
  if (old == 0) word = value;
  return old;
#endif
}

}  // namespace fairlap::ngram
