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
#ifdef __CUDA_ARCH__
__device__ inline uint32_t store_if_zero(uint32_t& word, uint32_t value) {
  return atomicCAS(&word, 0, value);
}
__device__ inline void lower_to(uint32_t& word, uint32_t value) {
  atomicMin(&word, value);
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

// Fibonacci hashing, one token at a time. The high bits are the good ones.
FAIRLAP_INLINE uint32_t hash_on(uint32_t hash, uint32_t token) {
  return (hash + token) * 0x9e3779b1u;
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
        forks_(reinterpret_cast<int*>(places_ + node_of(rows, 0) + 1)) {}

  FAIRLAP_INLINE int rows() const { return rows_; }
  FAIRLAP_INLINE int depth() const { return depth_; }

  // To build it: `clear`, and `set_token` for every row and depth. Then `insert` every row.

  FAIRLAP_INLINE void clear(int thread, int threads) {
    for (int slot = thread; slot < kTableSlots; slot += threads) edges_[slot] = filter_[slot] = 0;
    for (int row = thread; row <= rows_; row += threads) set_token(row, 0, -1);
  }

  // The newest token has depth 1. A negative one ends the pattern.
  FAIRLAP_INLINE void set_token(int row, int depth, T token) {
    tokens_[node_of(row, depth)] = token;
    places_[node_of(row, depth)] = kUnreached;
  }

  FAIRLAP_INLINE void insert(int row) {
    int node = kRoot;
    for (int own = node_of(row, 1); tokens_[own] >= 0;) {
      const int child = find_or_add_edge(node, own);
      if (child == own) break;
      node = child;
      for (++own; tokens_[own] >= 0 && tokens_[own] == tokens_[node + 1]; ++own) ++node;
    }
    forks_[row] = node;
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
        const T expected = tokens_[node + 1];
        // Other threads may be lowering it. An old value costs only an atomic.
        if (place < static_cast<volatile uint32_t&>(places_[node])) lower_to(places_[node], place);
        if ((token != expected) | (token < 0)) break;
      }
    }
    return node;
  }

  FAIRLAP_INLINE bool is_deepest(int node) const { return depth_of(node) == depth_; }
  FAIRLAP_INLINE bool is_last_of(int row, int node) const {
    return node == node_of(row, depth_) || node == forks_[row];
  }

  // The deepest node on the row's path that any walk has reached.
  FAIRLAP_INLINE Match best_match(int row) const {
    // Go up, fork by fork, to a stretch of the path whose first node was reached.
    int low = depth_of(forks_[row]) + 1, high = depth_;
    while (places_[node_of(row, low)] == kUnreached) {
      if (forks_[row] == kRoot) return {};
      row = row_of(forks_[row]);
      high = low - 1;
      low = depth_of(forks_[row]) + 1;
    }
    while (low < high) {
      const int middle = (low + high + 1) / 2;
      const bool is_reached = places_[node_of(row, middle)] != kUnreached;
      low = is_reached ? middle : low;
      high = is_reached ? high : middle - 1;
    }
    return Match::at(low, kCorpus, places_[node_of(row, low)]);
  }

  // The filter saves most positions their walk. It is a bitmap of hashed tokens and pairs.

  // Lets through every position where the row has a match of `needed` tokens or more.
  FAIRLAP_INLINE void admit(int row, int needed) {
    uint32_t hash = hash_on(0, tokens_[node_of(row, 1)]);
    if (needed > 1) hash = hash_on(hash, tokens_[node_of(row, 2)]);
    set_bits(filter_[hash >> kSlotShift], 1u << (hash >> kBitShift & 31));
  }

  FAIRLAP_INLINE bool admits(T token, T before) const {
    const auto bit = [&](uint32_t hash) {
      return filter_[hash >> kSlotShift] >> (hash >> kBitShift & 31);
    };
    const uint32_t single = hash_on(0, token);
    return (bit(single) | bit(hash_on(single, before))) & 1;
  }

 private:
  static constexpr int kSlotShift = 20, kBitShift = kSlotShift - 5;
  static constexpr int kTableSlots = 1 << (32 - kSlotShift);
  static constexpr uint32_t kUnreached = UINT32_MAX;
  // An edge is its parent and then its child. Zero is an empty slot, since the root is no child.
  static constexpr int kNodeBits = 16;
  static constexpr uint32_t kChildMask = (1u << kNodeBits) - 1;
  static_assert(kMaxRows * (kMaxDepth + 1) <= kChildMask && kMaxRows < kTableSlots);

  FAIRLAP_INLINE int node_of(int row, int depth) const { return row * (depth_ + 1) + depth; }
  FAIRLAP_INLINE int row_of(uint32_t node) const { return node / (depth_ + 1); }
  FAIRLAP_INLINE int depth_of(uint32_t node) const { return node % (depth_ + 1); }

  FAIRLAP_INLINE static uint32_t first_slot(int parent, T token) {
    return hash_on(hash_on(0, parent), token) >> kSlotShift;
  }

  FAIRLAP_INLINE bool joins(uint32_t edge, int parent, T token) const {
    return (static_cast<int>(edge >> kNodeBits) == parent) & (tokens_[edge & kChildMask] == token);
  }

  // kRoot if there is none.
  FAIRLAP_INLINE int find_edge(int parent, T token) const {
    for (uint32_t slot = first_slot(parent, token);; slot = (slot + 1) % kTableSlots) {
      const uint32_t edge = edges_[slot];
      if ((edge == 0) | joins(edge, parent, token)) return edge & kChildMask;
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
  int* forks_;  // the last node of each row's path that is not its own
};

}  // namespace fairlap::ngram
