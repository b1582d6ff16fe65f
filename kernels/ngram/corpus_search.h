// Searches a share of the corpus for a group of rows at once. The CPU and the GPU both drive it:
//
// 1. Build the trie, from the `pattern_token` of every row and depth.
// 2. `visit` each of the share's first kSamplePlaces.
// 3. `collect` and `narrow` each row, which builds the filter from what the rows still need. The
//    sample has found the common tokens and phrases, so only longer or rarer ones pass.
// 4. `visit` the other places that pass the filter.
// 5. `collect` each row again.
#pragma once

#include "lookup_options.h"
#include "pattern_filter.h"
#include "pattern_trie.h"

namespace fairlap::ngram {

constexpr int kSamplePlaces = 512;

template <class T>
FAIRLAP_INLINE int trie_depth(const Lookup<T>& p) {
  return smaller(p.max_ngram_size, PatternTrie<T>::kMaxDepth);
}

// `Best` has `peek` and `offer`, for a Match's key. Without kMayBeLong, patterns fit in the trie.
template <class T, class Best, bool kMayBeLong>
struct CorpusSearch {
  using Token = T;

  const WithOptions<T>& p;
  const Corpus<T> corpus;
  PatternTrie<T> trie;
  PatternFilter& filter;
  const History<T>* histories;
  Best* best;  // of each row, from here or from anywhere else

  FAIRLAP_INLINE T pattern_token(int row, int depth) const {
    const History<T> history = histories[row];
    return depth <= history.length ? read_only(history.data + history.length - depth)
                                   : Corpus<T>::kBreak;
  }

  // As one of several threads.
  FAIRLAP_INLINE void clear(int thread, int threads) {
    trie.clear(thread, threads);
    filter.clear(thread, threads);
  }

  // The position after the last of a tile: up to `places` places, from `first`.
  FAIRLAP_INLINE int tile_end(int first, int places) const {
    return p.prefers_last ? corpus.ends() - first : smaller(first + places, corpus.ends());
  }

  FAIRLAP_INLINE void visit(int place) {
    const int position = flip(p, corpus.ends(), place);
    if (!corpus.holds(position) || !corpus.holds(position + 1)) return;
    static_assert(Corpus<T>::kMarginWords > PatternTrie<T>::kMaxDepth + PatternTrie<T>::kStride);
    const T* token = corpus.address(position + 1) - 1;
    if (read_only(token + 1) < 0) return;  // a match needs a token after it
    [[maybe_unused]] const int node = trie.walk(token, place);
    if constexpr (kMayBeLong) {
      if (p.max_ngram_size == trie.depth() || !trie.is_deepest(node)) return;
      for (int row = 0; row < trie.rows(); ++row) {
        if (trie.is_last_of(row, node)) extend(row, position, place);
      }
    }
  }

  FAIRLAP_INLINE void collect(int row) {
    const Match match = trie.best_match(row);
    if (match.length() >= p.min_ngram_size) best[row].offer(match.key);
  }

  // `place` is the best that is still to be visited.
  FAIRLAP_INLINE void narrow(int row, int place) {
    const int needed = length_to_beat(p, Match{best[row].peek()}, kCorpus, place);
    if (needed > longest(row)) return;
    filter.admit(needed, [&](int depth) { return trie.token(row, depth); });
  }

 private:
  // One more than in the row's own history, where a match must leave a token to draft.
  FAIRLAP_INLINE int longest(int row) const {
    return smaller(p.max_ngram_size, histories[row].length);
  }

  FAIRLAP_INLINE bool agrees(int row, int position, int depth) const {
    const T token = corpus[position + 1 - depth];
    return token >= 0 && token == pattern_token(row, depth);
  }

  // Follows a match that has the trie's full depth further, in memory.
  FAIRLAP_INLINE void extend(int row, int position, int place) {
    const int needed = length_to_beat(p, Match{best[row].peek()}, kCorpus, place);
    if (needed > longest(row) || !agrees(row, position, needed)) return;
    int length = trie.depth();
    while (length < longest(row) && agrees(row, position, length + 1)) ++length;
    if (length >= needed) best[row].offer(Match::at(length, kCorpus, place).key);
  }
};

}  // namespace fairlap::ngram
