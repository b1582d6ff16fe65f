// A trie of many rows' patterns, newest token first. One walk back from a position of the corpus
// compares it with all of them, and each node keeps the best place that has reached it.
//
// The patterns lie end to end in one array, with a break before each, and a node is an index into
// it. A row follows the paths of the rows inserted before it as far as it can. There it adds one
// edge to a hash table, and the rest of its path is its own tokens, which need no edges. So a row
// is inserted by one atomic write, and all rows can be inserted at once.
//
//   index    0  1  2  3  4  5  6  7
//   token    |  a  b  c  |  a  b  d     The edges are from 0 to 1, and from 2 to 7.
#pragma once

#include <cstddef>

#include "match.h"

namespace fairlap::ngram {

// A block shares one trie. On the CPU each thread has its own.
FAIRLAP_INLINE uint32_t store_if_zero(uint32_t& word, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(&word, 0, value);
#else
  const uint32_t old = word;
  if (old == 0) word = value;
  return old;
#endif
}

FAIRLAP_INLINE void lower_to(uint32_t& word, uint32_t value) {
#ifdef __CUDA_ARCH__
  if (value < static_cast<volatile uint32_t&>(word)) atomicMin(&word, value);
#else
  if (value < word) word = value;
#endif
}

// Fibonacci hashing, one token at a time. The high bits are the good ones.
FAIRLAP_INLINE uint32_t hash_on(uint32_t hash, uint32_t token) {
  return (hash + token) * 0x9e3779b1u;
}

constexpr int kTrieAlignment = 16;

struct TrieShape {
  static constexpr int kFullFilterBits = 15;  // for 256 rows, under 2% pass by chance

  int rows;
  int depth;
  int filter_bits = kFullFilterBits;  // the filter has 2^this bytes
};

template <class T>
class PatternTrie {
 public:
  static constexpr int kMaxDepth = 32;
  static constexpr int kMaxRows = 1024;

  static constexpr size_t bytes(TrieShape shape) {
    return sizeof(Tables) + (size_t{1} << shape.filter_bits) +
           (shape.rows * (shape.depth + 1) + 1) * sizeof(Node);
  }

  FAIRLAP_INLINE PatternTrie(void* memory, TrieShape shape)
      : rows_(shape.rows),
        depth_(shape.depth),
        filter_shift_(32 - shape.filter_bits),
        tables_(*static_cast<Tables*>(memory)),
        filter_(reinterpret_cast<uint8_t*>(&tables_ + 1)),
        nodes_(reinterpret_cast<Node*>(filter_ + (1 << shape.filter_bits))) {}

  FAIRLAP_INLINE int rows() const { return rows_; }
  FAIRLAP_INLINE int depth() const { return depth_; }

  // To build it: `clear`, and `set_token` for every row and depth. Then `insert` every row.

  FAIRLAP_INLINE void clear(int thread, int threads) {
    // The filter lies right after the edges, so one loop clears both.
    auto* const end = reinterpret_cast<Zeros*>(nodes_);
    FAIRLAP_NO_UNROLL
    for (auto* at = reinterpret_cast<Zeros*>(tables_.edges) + thread; at < end; at += threads)
      *at = {};
    FAIRLAP_NO_UNROLL
    for (int row = thread; row <= rows_; row += threads) set_token(row, 0, -1);
  }

  // The newest token has depth 1. A negative one ends the pattern.
  FAIRLAP_INLINE void set_token(int row, int depth, T token) {
    nodes_[node_of(row, depth)] = {token, kUnreached};
  }

  FAIRLAP_INLINE void insert(int row) {
    const Node* own = nodes_ + node_of(row, 0);
    int node = kRoot, depth = 0;
    while (own[depth + 1].token >= 0) {
      const int child = find_or_add_edge(node, node_of(row, depth + 1));
      if (child == node_of(row, depth + 1)) break;
      for (node = child, ++depth; continues(nodes_ + node, own[depth + 1].token); ++depth) ++node;
    }
    tables_.forks[row] = {static_cast<uint16_t>(node / (depth_ + 1u)),
                          static_cast<uint16_t>(depth)};
  }

  // Marks each node that the text reaches, going backwards from `newest`, and returns the last.
  // It reads up to kMaxDepth tokens before `newest`.
  FAIRLAP_INLINE int walk(const T* newest, uint32_t place) {
    int node = kRoot;
    for (T token = read_only(newest); token >= 0;) {
      const int child = find_edge(node, token);
      if (child == kRoot) break;
      for (node = child;; ++node) {
        token = read_only(--newest);
        const bool goes_on = continues(nodes_ + node, token);
        lower_to(nodes_[node].place, place);
        if (!goes_on) break;
      }
    }
    return node;
  }

  FAIRLAP_INLINE bool is_deepest(int node) const { return node % (depth_ + 1) == depth_; }

  // Whether the row's path ends at `node`, which must be a deepest one.
  FAIRLAP_INLINE bool is_last_of(int row, int node) const {
    const Fork fork = tables_.forks[row];
    return node == node_of(row, depth_) || node == node_of(fork.row, fork.depth);
  }

  // The deepest node on the row's path that any walk has reached.
  FAIRLAP_INLINE Match best_match(int row) const {
    // Go up, fork by fork, to a stretch of the path whose first node was reached.
    int high = depth_;
    Fork fork = tables_.forks[row];
    while (place_at(row, fork.depth + 1) == kUnreached) {
      if (fork.depth == 0) return {};
      row = fork.row;
      high = fork.depth;
      fork = tables_.forks[row];
    }
    int low = fork.depth + 1;
    while (low < high) {
      const int middle = (low + high + 1u) / 2;
      const bool is_reached = place_at(row, middle) != kUnreached;
      low = is_reached ? middle : low;
      high = is_reached ? high : middle - 1;
    }
    return Match::at(low, kCorpus, place_at(row, low));
  }

  // Two filters save most positions their walk. Both are flags in one table, at the hash of a
  // text's newest tokens. The coarse one hashes one or two tokens, and the fine one up to
  // kFineDepth.

  // Lets through every position where the row has a match of `needed` tokens or more.
  FAIRLAP_INLINE void admit(int row, int needed) {
    uint32_t hash = 0;
    FAIRLAP_NO_UNROLL
    for (int depth = 1; depth <= smaller(needed, kFineDepth); ++depth) {
      hash = hash_on(hash, nodes_[node_of(row, depth)].token);
      if (depth == smaller(needed, 2)) set_flag(hash, kCoarse);
    }
    set_flag(hash, kFine);
  }

  FAIRLAP_INLINE bool passes_coarse_filter(const T* newest) const {
    return flags<2>(newest) & kCoarse;
  }
  FAIRLAP_INLINE bool passes_fine_filter(const T* newest) const {
    return flags<kFineDepth>(newest) & kFine;
  }

 private:
  static constexpr int kRoot = 0;  // the break before the first row
  static constexpr uint32_t kUnreached = UINT32_MAX;
  static constexpr int kEdgeShift = 20, kEdgeSlots = 1 << (32 - kEdgeShift);
  static constexpr int kFineDepth = 6;
  static constexpr uint32_t kCoarse = 1, kFine = 2;
  static constexpr int kNodeBits = 16;
  static constexpr uint32_t kChildMask = (1u << kNodeBits) - 1;
  static_assert(kMaxRows * (kMaxDepth + 1) <= kChildMask && kMaxRows < kEdgeSlots);

  struct alignas(8) Node {
    T token;
    uint32_t place;
  };

  // The last node of a row's path that is not its own.
  struct Fork {
    uint16_t row : 10, depth : 6;  // so small that an H100 has room for 512 rows of full depth
  };

  struct Tables {
    Fork forks[kMaxRows];
    // An edge is its parent and then its child. Zero is an empty slot, since the root is no child.
    uint32_t edges[kEdgeSlots];
  };

  struct alignas(kTrieAlignment) [[gnu::may_alias]] Zeros {
    uint32_t words[4];
  };

  FAIRLAP_INLINE int node_of(int row, int depth) const { return row * (depth_ + 1) + depth; }
  FAIRLAP_INLINE uint32_t place_at(int row, int depth) const {
    return nodes_[node_of(row, depth)].place;
  }

  FAIRLAP_INLINE void set_flag(uint32_t hash, uint32_t flag) {
    const uint32_t slot = hash >> filter_shift_;
#ifdef __CUDA_ARCH__
    atomicOr(reinterpret_cast<uint32_t*>(filter_) + slot / 4, flag << slot % 4 * 8);
#else
    filter_[slot] |= flag;
#endif
  }

  // Those of the newest token, of the newest two, and so on.
  template <int kDepth>
  FAIRLAP_INLINE uint32_t flags(const T* newest) const {
    uint32_t hash = 0, found = 0;
    for (int back = 0; back < kDepth; ++back) {
      hash = hash_on(hash, read_only(newest - back));
      found |= filter_[hash >> filter_shift_];
    }
    return found;
  }

  // Whether `token` follows `node` among its own row's tokens.
  FAIRLAP_INLINE static bool continues(const Node* node, T token) {
    return node[1].token == token && token >= 0;
  }

  FAIRLAP_INLINE static uint32_t first_slot(int parent, T token) {
    return hash_on(hash_on(0, parent), token) >> kEdgeShift;
  }

  FAIRLAP_INLINE bool joins(uint32_t edge, int parent, T token) const {
    return nodes_[edge & kChildMask].token == token &&
           static_cast<int>(edge >> kNodeBits) == parent;
  }

  // kRoot if there is none.
  FAIRLAP_INLINE int find_edge(int parent, T token) const {
    for (uint32_t slot = first_slot(parent, token);; slot = (slot + 1) % kEdgeSlots) {
      const uint32_t edge = tables_.edges[slot];
      if (joins(edge, parent, token) || edge == 0) return edge & kChildMask;
    }
  }

  // Returns the child that has the token of `own`, which becomes that child if there is none.
  FAIRLAP_INLINE int find_or_add_edge(int parent, int own) {
    const uint32_t added = static_cast<uint32_t>(parent) << kNodeBits | own;
    const T token = nodes_[own].token;
    for (uint32_t slot = first_slot(parent, token);; slot = (slot + 1) % kEdgeSlots) {
      const uint32_t edge = store_if_zero(tables_.edges[slot], added);
      if (edge == 0) return own;
      if (joins(edge, parent, token)) return edge & kChildMask;
    }
  }

  int rows_, depth_, filter_shift_;
  Tables& tables_;
  uint8_t* filter_;
  Node* nodes_;
};

}  // namespace fairlap::ngram
