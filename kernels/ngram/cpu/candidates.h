// cpu_tuned's inner loop. A *candidate* is a position that agrees with the pattern at its newest
// token, and `depth` tokens before that.
#pragma once

#include <algorithm>
#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace fairlap::ngram {

constexpr int kStride = 32;  // positions in one mask

// Bit i is set where tokens[i] == wanted.
inline uint32_t equal_mask(const int64_t* tokens, int64_t wanted) {
  uint32_t mask = 0;
#if defined(__AVX512F__)
  for (int i = 0; i < kStride; i += 8) {
    const __m512i loaded = _mm512_loadu_si512(tokens + i);
    mask |= uint32_t{_mm512_cmpeq_epi64_mask(loaded, _mm512_set1_epi64(wanted))} << i;
  }
#elif defined(__AVX2__)
  for (int i = 0; i < kStride; i += 4) {
    const __m256i loaded = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(tokens + i));
    const __m256i equal = _mm256_cmpeq_epi64(loaded, _mm256_set1_epi64x(wanted));
    mask |= static_cast<uint32_t>(_mm256_movemask_pd(_mm256_castsi256_pd(equal))) << i;
  }
#else
  for (int i = 0; i < kStride; ++i) mask |= uint32_t{tokens[i] == wanted} << i;
#endif
  return mask;
}

inline uint32_t equal_mask(const int32_t* tokens, int32_t wanted) {
  uint32_t mask = 0;
#if defined(__AVX512F__)
  for (int i = 0; i < kStride; i += 16) {
    const __m512i loaded = _mm512_loadu_si512(tokens + i);
    mask |= uint32_t{_mm512_cmpeq_epi32_mask(loaded, _mm512_set1_epi32(wanted))} << i;
  }
#elif defined(__AVX2__)
  for (int i = 0; i < kStride; i += 8) {
    const __m256i loaded = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(tokens + i));
    const __m256i equal = _mm256_cmpeq_epi32(loaded, _mm256_set1_epi32(wanted));
    mask |= static_cast<uint32_t>(_mm256_movemask_ps(_mm256_castsi256_ps(equal))) << i;
  }
#else
  for (int i = 0; i < kStride; ++i) mask |= uint32_t{tokens[i] == wanted} << i;
#endif
  return mask;
}

template <class T>
struct Candidates {
  const T* tokens;
  T newest, deep;
  int depth;

  // The lowest in [begin, end), or -1.
  int first(int begin, int end) const {
    int at = std::max(begin, depth);
    for (; at + kStride <= end; at += kStride) {
      if (const uint32_t candidates = mask_from(at)) return at + __builtin_ctz(candidates);
    }
    for (; at < end; ++at) {
      if (is_at(at)) return at;
    }
    return -1;
  }

  // The highest in [begin, end), or -1.
  int last(int begin, int end) const {
    begin = std::max(begin, depth);
    for (; end - kStride >= begin; end -= kStride) {
      if (const uint32_t candidates = mask_from(end - kStride))
        return end - 1 - __builtin_clz(candidates);
    }
    while (--end >= begin) {
      if (is_at(end)) return end;
    }
    return -1;
  }

 private:
  bool is_at(int at) const { return tokens[at] == newest && tokens[at - depth] == deep; }

  uint32_t mask_from(int at) const {
    const uint32_t candidates = equal_mask(tokens + at, newest);
    return candidates && depth ? candidates & equal_mask(tokens + at - depth, deep) : candidates;
  }
};

}  // namespace fairlap::ngram
