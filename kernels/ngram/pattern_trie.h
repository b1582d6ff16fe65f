// A trie of many rows' patterns, newest token first. One walk back from a position of the corpus
// compares it with all of them, and each node keeps the best place that has reached it.
//
// The patterns lie end to end in one array, with a break between them, and a node is an index into
// it. So the edge from a node to the next index is implicit. A row that leaves the paths of the
// rows inserted before it adds one explicit edge to a hash table, and the rest of its path is then
// its own tokens. That is at most one edge per row, so threads can insert rows at once, unlocked.
//
// The patterns 1 2 3 and 1 2 4 lie as  | 1 2 3 | 1 2 4 |  and have one explicit edge, from 2 to 7.
//                                      0 1 2 3 4 5 6 7 8
#pragma once

#include <cstddef>

#include "match.h"

namespace fairlap::ngram {

// A block shares one trie. On the CPU each thread has its own.
#ifdef __CUDA_ARCH__
__device__ inline uint32_t store_if_zero(uint32_t& word, uint32_t value) {
  return atomicCAS(&word, 0, value);
}
__device__ inline void lower_to(uint32_t& word, uint32_t value) {
  if (value < static_cast<volatile uint32_t&>(word)) atomicMin(&word, value);
}
__device__ inline void set_bits(uint32_t& word, uint32_t bits) {
  atomicOr(&word, bits);
}
#else
FAIRLAP_INLINE uint32_t store_if_zero(uint32_t& word, uint32_t value) {
  const uint32_t old = word;
  if (old == 0) word = value;
  return old;
}
FAIRLAP_INLINE void lower_to(uint32_t& word, uint32_t value) {
  word = smaller(word, value);
}
FAIRLAP_INLINE void set_bits(uint32_t& word, uint32_t bits) {
  word |= bits;
}
#endif

// Fibonacci hashing: the high bits are the good ones.
FAIRLAP_INLINE uint32_t hash_token(uint32_t token) {
  return token * 0x9e3779b1u;
}

template <class T>
class PatternTrie {
 public:
  static constexpr int kMaxDepth = 32;
  static constexpr int kMaxRows = 1024;
  static constexpr int kRoot = 0;  // the break before the first row

  static constexpr size_t bytes(int rows, int depth) {
    return (rows * (depth + 1) + 1) * (sizeof(T) + sizeof(uint32_t)) +
           (2 * kTableSlots + rows) * sizeof(uint32_t);
  }

  FAIRLAP_INLINE PatternTrie(void* memory, int rows, int depth)
      : rows_(rows),
        depth_(depth),
        edges_(static_cast<uint32_t*>(memory)),
        filter_(edges_ + kTableSlots),
        tokens_(reinterpret_cast<T*>(filter_ + kTableSlots)),
        places_(reinterpret_cast<uint32_t*>(tokens_ + node_of(rows, 0) + 1)),
        last_nodes_(reinterpret_cast<int*>(places_ + node_of(rows, 0) + 1)) {}

  FAIRLAP_INLINE int rows() const { return rows_; }
  FAIRLAP_INLINE int depth() const { return depth_; }

  // To build it: `clear`, and `set_token` for every row and depth. Then `insert` every row.

  FAIRLAP_INLINE void clear(int thread, int threads) {
    for (int slot = thread; slot < kTableSlots; slot += threads) edges_[slot] = filter_[slot] = 0;
    for (int row = thread; row <= rows_; row += threads) tokens_[node_of(row, 0)] = -1;
  }

  // The newest token has depth 1. A negative one ends the pattern.
  FAIRLAP_INLINE void set_token(int row, int depth, T token) {
    tokens_[node_of(row, depth)] = token;
    places_[node_of(row, depth)] = kUnreached;
  }

  FAIRLAP_INLINE void insert(int row) {
    int node = kRoot;
    for (int own = node_of(row, 1); tokens_[own] >= 0; ++own) {
      node = tokens_[node + 1] == tokens_[own] ? node + 1 : find_or_add_edge(node, own);
      if (node == own) {
        node = node_of(row, depth_);
        break;
      }
    }
    last_nodes_[row] = node;
  }

  // Marks each node that the text ending at `position` reaches. Returns the last of them if it has
  // the trie's full depth, and otherwise kRoot.
  template <class Text>
  FAIRLAP_INLINE int walk(const Text& text, int position, int place) {
    int node = kRoot;
    for (int depth = 0; depth < depth_; ++depth) {
      node = child(node, text[position - depth]);
      if (node == kRoot) break;
      lower_to(places_[node], place);
    }
    return node;
  }

  FAIRLAP_INLINE bool ends_at(int row, int node) const { return last_nodes_[row] == node; }

  // The deepest node on the row's path that any walk has reached.
  FAIRLAP_INLINE Match best_match(int row) const {
    Match best{};
    for (int depth = 1, node = kRoot; depth <= depth_; ++depth) {
      node = child(node, tokens_[node_of(row, depth)]);
      if (node == kRoot || places_[node] == kUnreached) break;
      best = Match::at(depth, kCorpus, places_[node]);
    }
    return best;
  }

  // The filter spares most positions their walk. A token picks a word, and the one before it a bit.

  // Lets through every position where the row has a match of `needed` tokens or more.
  FAIRLAP_INLINE void admit(int row, int needed) {
    const uint32_t bit = 1u << (hash_token(tokens_[node_of(row, 2)]) >> kBitShift);
    set_bits(filter_[hash_token(tokens_[node_of(row, 1)]) >> kSlotShift], needed == 1 ? ~0u : bit);
  }

  FAIRLAP_INLINE bool admits(uint32_t hash, uint32_t hash_before) const {
    return filter_[hash >> kSlotShift] >> (hash_before >> kBitShift) & 1;
  }

 private:
  static constexpr int kSlotShift = 20, kBitShift = 27;
  static constexpr int kTableSlots = 1 << (32 - kSlotShift);
  static constexpr uint32_t kUnreached = UINT32_MAX;
  // An edge is its parent and then its child. Zero is an empty slot, since the root is no child.
  static constexpr int kNodeBits = 16;
  static constexpr uint32_t kChildMask = (1u << kNodeBits) - 1;
  static_assert(kMaxRows * (kMaxDepth + 1) <= kChildMask && kMaxRows < kTableSlots);

  FAIRLAP_INLINE int node_of(int row, int depth) const { return row * (depth_ + 1) + depth; }

  FAIRLAP_INLINE static uint32_t first_slot(int parent, T token) {
    return hash_token(hash_token(parent) + static_cast<uint32_t>(token)) >> kSlotShift;
  }

  FAIRLAP_INLINE bool joins(uint32_t edge, int parent, T token) const {
    return static_cast<int>(edge >> kNodeBits) == parent && tokens_[edge & kChildMask] == token;
  }

  // kRoot if there is none.
  FAIRLAP_INLINE int child(int parent, T token) const {
    if (token < 0) return kRoot;
    if (tokens_[parent + 1] == token) return parent + 1;
    for (uint32_t slot = first_slot(parent, token);; slot = (slot + 1) % kTableSlots) {
      const uint32_t edge = edges_[slot];
      if (edge == 0 || joins(edge, parent, token)) return edge & kChildMask;
    }
  }

  // Returns the child that has the token of `own`, which becomes that child if there is none.
  FAIRLAP_INLINE int find_or_add_edge(int parent, int own) {
    const uint32_t added = static_cast<uint32_t>(parent) << kNodeBits | own;
    for (uint32_t slot = first_slot(parent, tokens_[own]);; slot = (slot + 1) % kTableSlots) {
      const uint32_t edge = store_if_zero(edges_[slot], added);
      if (edge == 0) return own;
      if (joins(edge, parent, tokens_[own])) return edge & kChildMask;
    }
  }

  int rows_, depth_;
  uint32_t* edges_;
  uint32_t* filter_;
  T* tokens_;
  uint32_t* places_;
  int* last_nodes_;  // where each row's path ends
};

}  // namespace fairlap::ngram
