// One call of prompt_lookup: the search of match.h in one history per row, with no budget.
#pragma once

#include "match.h"

namespace fairlap::ngram {

template <class T>
struct History {
  static constexpr int kRegions = 1;

  const T* data;
  int length;

  FAIRLAP_INLINE const T* tokens(Region) const { return data; }
  FAIRLAP_INLINE int size(Region region) const { return region == kPrompt ? length : 0; }
};

template <class T>
struct Lookup {
  using Token = T;
  using Text = History<T>;
  static constexpr bool kHasBudget = false;
  static constexpr bool kHasOptions = false;
  static constexpr bool kPadsToMax = false;
  static constexpr int64_t threshold = INT64_MAX;

  Matrix<const T> prompts;
  Column<const int32_t> lengths;
  Matrix<T> draft_tokens;  // its width is k
  Column<int32_t> counts;
  int64_t pad;
  struct {
    void* data;
  } scratch;  // without its size, which would push the kernels' parameters into another cache line
  int32_t batch;
  int32_t max_ngram_size;
  int32_t min_ngram_size;
  bool prefers_last;
};

template <class T>
FAIRLAP_INLINE const T* newest_token(const Lookup<T>&, const History<T>& text) {
  return text.data + text.length - 1;
}

template <class T>
FAIRLAP_INLINE int longest_pattern(const Lookup<T>& p, const History<T>& text) {
  return smaller(p.max_ngram_size, text.length - 1);
}

template <class T>
FAIRLAP_INLINE RowOf<History<T>> load_row(const Lookup<T>& p, uint32_t index) {
  const History<T> text{p.prompts[index], clamp_length(p.lengths[index], p.prompts.width)};
  return {text, longest_pattern(p, text) < p.min_ngram_size ? 0 : p.draft_tokens.width, 0, 0};
}

template <class T>
FAIRLAP_INLINE void finish_row(const Lookup<T>& p, uint32_t index, int /*base*/, int granted) {
  p.counts[index] = granted;
  T* drafts = p.draft_tokens[index];
  for (int slot = granted; slot < p.draft_tokens.width; ++slot)
    drafts[slot] = static_cast<T>(p.pad);
}

}  // namespace fairlap::ngram
