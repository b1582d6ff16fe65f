// prompt_lookup on the CPU: each row's own history, then the corpus once for all of them.
#pragma once

#include <algorithm>
#include <vector>

#include "../corpus_search.h"

namespace fairlap::ngram {

struct HostBest {
  uint64_t key;

  uint64_t peek() const { return key; }
  void offer(uint64_t other) { key = std::max(key, other); }
};

constexpr int kHostTilePlaces = 256;

// Searches `places` places from `first`.
template <class Search>
void search_tile(Search& search, int first, int places) {
  // The margin lets the tile be read back from its end with no wrapping.
  const auto& corpus = search.corpus;
  static_assert(decltype(search.corpus)::kMarginWords >= kHostTilePlaces + PatternFilter::kDepth);
  const int start = search.tile_end(first, places) - places;
  const auto* tokens = corpus.address(start + places) - places;

  // Keeps the offsets that pass, with no branch, since it could not be predicted.
  int kept[kHostTilePlaces];
  const auto keep = [&](int count, auto offset_at, int depth) {
    int passed = 0;
    for (int i = 0; i < count; ++i) {
      const int offset = kept[passed] = offset_at(i);
      passed += search.filter.passes(tokens + offset, depth);
    }
    return passed;
  };
  // Two tokens rule out most places.
  const int likely = keep(places, [](int i) { return i; }, 2);
  const int walked = keep(likely, [&](int i) { return kept[i]; }, PatternFilter::kDepth);
  for (int i = 0; i < walked; ++i) search.visit(flip(search.p, corpus.ends(), start + kept[i]));
}

// Searches the places [begin, end).
template <class Search>
void search_share(Search search, int begin, int end) {
  auto& trie = search.trie;
  search.clear(0, 1);
  for (int row = 0; row < trie.rows(); ++row) {
    for (int depth = 1; depth <= trie.depth(); ++depth) {
      trie.set_token(row, depth, search.pattern_token(row, depth));
    }
  }
  for (int row = 0; row < trie.rows(); ++row) trie.insert(row);
  int place = begin;
  for (; place < std::min(begin + kSamplePlaces, end); ++place) search.visit(place);
  for (int row = 0; row < trie.rows(); ++row) {
    search.collect(row);
    search.narrow(row, place);
  }
  for (; place < end; place += kHostTilePlaces) {
    search_tile(search, place, std::min(kHostTilePlaces, end - place));
  }
  for (int row = 0; row < trie.rows(); ++row) search.collect(row);
}

// Raises `best` for the rows of `histories`. Each thread takes one share of the corpus.
template <class T>
void search_corpus(const WithOptions<T>& p, const Corpus<T>& corpus,
                   const std::vector<History<T>>& histories, std::vector<HostBest>& best,
                   int threads) {
  const TrieShape shape{static_cast<int>(histories.size()), trie_depth(p)};
  // Allocated here, because an exception may not leave a parallel region.
  using Word = std::max_align_t;
  static_assert(alignof(Word) >= kTrieAlignment);
  const size_t words = PatternTrie<T>::bytes(shape) / sizeof(Word) + 1;
  std::vector<std::vector<Word>> memory(threads, std::vector<Word>(words));
  std::vector<std::vector<HostBest>> found(threads, best);
  const auto bound = [&](int64_t share) {
    return static_cast<int>(corpus.ends() * share / threads);
  };
#pragma omp parallel for if (threads > 1)
  for (int share = 0; share < threads; ++share) {
    PatternFilter filter;
    const PatternTrie<T> trie(memory[share].data(), shape);
    search_share(CorpusSearch<T, HostBest, true>{p, corpus, trie, filter, histories.data(),
                                                 found[share].data()},
                 bound(share), bound(share + 1));
  }
  for (const auto& in_share : found) {
    for (int row = 0; row < shape.rows; ++row) best[row].offer(in_share[row].key);
  }
}

// `search(index, row, budget_left)` returns the best Match in the row's own history.
template <class T, class Search>
void look_up(const Converting<T>& p, Search&& search, int corpus_threads) {
  std::vector<History<T>> histories;
  std::vector<HostBest> best;
  for (int index = 0; index < p.batch; ++index) {
    const auto row = load_row(p, index);
    const Match own = row.cap > 0 ? search(index, row, p.threshold) : Match{};
    if (!p.options.corpus) {
      write_item(p, index, row.text, own);
      continue;
    }
    histories.push_back(row.text);
    best.push_back({own.key});
    if (best.size() < PatternTrie<T>::kMaxRows && index + 1 < p.batch) continue;
    const Corpus<T> corpus = corpus_of(p);
    search_corpus(p, corpus, histories, best, corpus_threads);
    for (size_t i = 0; i < best.size(); ++i) {
      write_item(p, index + 1 - best.size() + i, histories[i], Match{best[i].key}, &corpus);
    }
    histories.clear();
    best.clear();
  }
}

}  // namespace fairlap::ngram
