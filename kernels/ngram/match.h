// The search rule and the types that every n-gram op shares.
//
// The pattern of size n is a row's newest n tokens. The longest pattern that occurs wins. Among its
// occurrences the earlier region wins, and then the lower *place*: the distance of the occurrence's
// last token from the end of the region that the op prefers. An occurrence needs a token after it
// in its own region. The row *requests* the tokens that follow, up to its cap and the region's end.
//
// problem.h and lookup.h each describe a call. The searches are templates over the two.
#pragma once

#include "../common/tensor.h"

#ifdef __CUDACC__
#define FAIRLAP_NO_UNROLL _Pragma("unroll 1")  // with a cold cache, longer code is slower
#else
#define FAIRLAP_NO_UNROLL
#endif

namespace fairlap::ngram {

// Rows hold fewer than 2^26 tokens, so that a match fits in a word with bits to spare.
constexpr int kPositionBits = 26;

template <class T>
FAIRLAP_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

// For memory that the launch does not write.
template <class T>
FAIRLAP_INLINE T read_only(const T* address) {
#ifdef __CUDA_ARCH__
  return __ldg(address);
#else
  return *address;
#endif
}

// `value` within [0, limit], and 0 where the limit is negative.
template <class T>
FAIRLAP_INLINE int clamp_length(T value, int limit) {
  const int length = value < 0 ? 0 : static_cast<int>(smaller<T>(value, limit));
  return length < 0 ? 0 : length;
}

// FastDeploy's ops search a prompt and then a history. prompt_lookup searches the whole row as a
// prompt, and then the corpus.
enum Region : int { kPrompt, kHistory, kCorpus = kHistory };

// An occurrence can end on any token but the region's last.
template <class Text>
FAIRLAP_INLINE int count_ends(const Text& text, Region region) {
  return text.size(region) ? text.size(region) - 1 : 0;
}

// Turns a position among a region's `ends` into its place, and a place back into its position.
template <class P>
FAIRLAP_INLINE int flip(const P& p, int ends, int at) {
  return p.prefers_last ? ends - 1 - at : at;
}

template <class Text>
struct RowOf {
  Text text;
  int cap;     // the most drafts that the row can request; 0 if it may not draft
  int charge;  // what the budget loses before this row is granted any drafts
  int base;    // the row's length without drafts, and so the column of its first draft
};

// An occurrence, packed so that the better of two is the larger. One maximum over every end
// position therefore decides all n at once.
struct Match {
  static constexpr int kPlaceBits = kPositionBits + 1;
  static constexpr int kBits = kPlaceBits + kPositionBits;
  static constexpr uint32_t kPlaceMask = (1u << kPlaceBits) - 1;

  uint64_t key;  // 0 is no match

  FAIRLAP_INLINE static Match at(int length, Region region, int place) {
    const uint32_t order = static_cast<uint32_t>(region) << kPositionBits | place;
    return {static_cast<uint64_t>(length) << kPlaceBits | (order ^ kPlaceMask)};
  }
  FAIRLAP_INLINE int length() const { return static_cast<int>(key >> kPlaceBits); }
  FAIRLAP_INLINE Region region() const { return key >> kPositionBits & 1 ? kPrompt : kHistory; }
  FAIRLAP_INLINE int place() const { return static_cast<int>(~key & (kPlaceMask >> 1)); }
};

// How long an occurrence at `place`, or beyond it, must be to beat `known`.
template <class P>
FAIRLAP_INLINE int length_to_beat(const P& p, Match known, Region region, int place) {
  const int length = known.length() + (Match::at(known.length(), region, place).key <= known.key);
  return length < p.min_ngram_size ? p.min_ngram_size : length;
}

// Where a row's tokens begin, for prefetching before its length is known.
template <class P, class = std::enable_if_t<!P::kHasOptions>>
FAIRLAP_INLINE const typename P::Token* row_start(const P& p, uint32_t index) {
  return p.prompts[index];
}

template <class T>
struct Draft {
  const T* tokens;
  int requested;
};

template <class P>
FAIRLAP_INLINE Draft<typename P::Token> draft_after(const P& p, const RowOf<typename P::Text>& row,
                                                    Match match) {
  if (match.key == 0) return {nullptr, 0};
  const int size = row.text.size(match.region());
  const int first = flip(p, size - 1, match.place()) + 1;
  return {row.text.tokens(match.region()) + first, smaller(row.cap, size - first)};
}

// `budget_left` is counted after the row's charge.
FAIRLAP_INLINE bool is_exhausted(int64_t budget_left) {
  return budget_left <= 1;
}

FAIRLAP_INLINE int grant_drafts(int requested, int64_t budget_left) {
  return is_exhausted(budget_left) ? 0 : static_cast<int>(smaller<int64_t>(requested, budget_left));
}

}  // namespace fairlap::ngram
