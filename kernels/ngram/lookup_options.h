// What an engine adds to prompt_lookup: a pool of rows, a corpus, limits, and the drafts' form.
//
// On the GPU a call with any of these has kernels of its own, so that a plain call pays nothing.
#pragma once

#include "corpus.h"
#include "lookup.h"

namespace fairlap::ngram {

constexpr int kMaxStopTokens = 16;

struct Options {
  IntColumn rows;
  IntColumn max_counts;
  Column<int32_t> match_lengths;  // may be null
  const void* corpus;             // may be null
  int64_t vocab_size;             // 0 allows every id
  double match_factor;            // infinite for no limit
  int64_t stop_tokens[kMaxStopTokens];
  int32_t stop_count;
  int32_t corpus_slots;
  int32_t pool_rows;  // of `prompts` and `lengths`
  bool any_given;
};

// A pad for each item, or drafts of another dtype than the tokens.
struct Conversion {
  IntColumn pads;
  bool has_int64_drafts;
  bool is_needed;
};

template <class T>
struct LookupCall {
  Scratch scratch;
  Lookup<T> lookup;
  Options options;
  Conversion conversion;
};

template <class T>
struct WithOptions : Lookup<T> {
  static constexpr bool kHasOptions = true;
  static constexpr bool kConverts = false;
  Options options;
};

// This has its own kernels too, because the other options would pay 0.3 us for it.
template <class T>
struct Converting : WithOptions<T> {
  static constexpr bool kConverts = true;
  Conversion conversion;
};

template <class T>
FAIRLAP_INLINE Corpus<T> corpus_of(const WithOptions<T>& p) {
  return {static_cast<const T*>(p.options.corpus), p.options.corpus_slots};
}

// The item's row in the pool, or -1.
template <class T>
FAIRLAP_INLINE int pool_row(const WithOptions<T>& p, uint32_t index) {
  const int64_t row = p.options.rows.value_or(index, index);
  return 0 <= row && row < p.options.pool_rows ? static_cast<int>(row) : -1;
}

template <class T>
FAIRLAP_INLINE const T* row_start(const WithOptions<T>& p, uint32_t index) {
  const int row = pool_row(p, index);
  return p.prompts[row < 0 ? 0 : row];
}

template <class T>
FAIRLAP_INLINE int max_drafts(const WithOptions<T>& p, uint32_t index) {
  return clamp_length(p.options.max_counts.value_or(index, INT32_MAX), p.draft_tokens.width);
}

template <class T>
FAIRLAP_INLINE RowOf<History<T>> load_row(const WithOptions<T>& p, uint32_t index) {
  const int row = pool_row(p, index), most = max_drafts(p, index);
  History<T> text{};
  if (row >= 0) text = {p.prompts[row], clamp_length(p.lengths[row], p.prompts.width)};
  // A row with no room is still searched if its match length is asked for.
  const int cap = most == 0 && p.options.match_lengths.data ? 1 : most;
  return {text, longest_pattern(p, text) < p.min_ngram_size ? 0 : cap, 0, 0};
}

FAIRLAP_INLINE bool ends_draft(const Options& options, int64_t token) {
  bool ends = options.vocab_size > 0 && (token < 0 || token >= options.vocab_size);
  FAIRLAP_NO_UNROLL
  for (int i = 0; i < options.stop_count; ++i) ends |= token == options.stop_tokens[i];
  return ends;
}

template <class T>
FAIRLAP_INLINE int64_t pad_of(const WithOptions<T>& p, uint32_t) {
  return p.pad;
}

template <class T>
FAIRLAP_INLINE int64_t pad_of(const Converting<T>& p, uint32_t index) {
  return p.conversion.pads.value_or(index, p.pad);
}

template <class P>
FAIRLAP_INLINE bool fits_drafts(const P& p, int64_t token) {
  if constexpr (P::kConverts) return p.conversion.has_int64_drafts || token == nearest_int32(token);
  return true;
}

// If the drafts' dtype does not hold the token, this stores the nearest.
template <class P>
FAIRLAP_INLINE void store_draft(const P& p, uint32_t index, int slot, int64_t token) {
  if constexpr (!P::kConverts) {
    p.draft_tokens[index][slot] = token;
  } else if (p.conversion.has_int64_drafts) {
    p.draft_tokens.template row<int64_t>(index)[slot] = token;
  } else {
    p.draft_tokens.template row<int32_t>(index)[slot] = nearest_int32(token);
  }
}

// The threads that write an item together, each a slot at a time.
struct OneThread {
  static constexpr int kSize = 1;
  FAIRLAP_INLINE static int rank() { return 0; }
  // How many have `holds`, before the first that has not.
  FAIRLAP_INLINE static int count_leading(bool holds) { return holds; }
};

// Writes all of an item's outputs. `match` is in its `history`, or else in `corpus`.
template <class Writers = OneThread, class P, class T = typename P::Token>
FAIRLAP_INLINE void write_item(const P& p, uint32_t index, const History<T>& history, Match match,
                               const Corpus<T>* corpus = nullptr) {
  const bool in_corpus = corpus && match.region() == kCorpus;
  const int length = in_corpus ? corpus->length : history.length;
  const int first = flip(p, length - 1, match.place()) + 1;
  const int64_t pad = pad_of(p, index);
  int most = 0;
  if (match.key != 0) {
    const int room = smaller(max_drafts(p, index), length - first);
    most = static_cast<int>(smaller<double>(p.options.match_factor * match.length(), room));
  }
  int count = 0;
  FAIRLAP_NO_UNROLL
  for (int start = 0; start < most && count == start; start += Writers::kSize) {
    const int slot = start + Writers::rank(), at = first + smaller(slot, most - 1);
    const T token = read_only(in_corpus ? corpus->address(at) : history.data + at);
    const bool ends =
        (in_corpus && token < 0) || ends_draft(p.options, token) || !fits_drafts(p, token);
    count += Writers::count_leading(slot < most && !ends);
    if (slot < count) store_draft(p, index, slot, token);
  }
  FAIRLAP_NO_UNROLL
  for (int slot = count + Writers::rank(); slot < p.draft_tokens.width; slot += Writers::kSize)
    store_draft(p, index, slot, pad);
  if (Writers::rank() > 0) return;
  p.counts[index] = count;
  if (p.options.match_lengths.data) p.options.match_lengths[index] = match.length();
}

}  // namespace fairlap::ngram
