// A trie of many rows' patterns, newest token first. One walk back from a position of the corpus
// compares it with all of them.
//
// The patterns lie end to end in one array, with a break before each, and a node is an index into
// it. A row follows the paths of the rows inserted before it as far as it can. There it adds one
// edge to a hash table, and the rest of its path is its own tokens, which need no edges. So a row
// is inserted by one atomic write, and all rows can be inserted at once.
//
//   index    0  1  2  3  4  5  6  7
//   token    |  a  b  c  |  a  b  d     The edges are from 0 to 1, and from 2 to 7.
//
// A walk *marks* a node with its place only where it leaves a row, and the best place is kept. The
// `place` of the break before a row has a bit for each node of the row that is still unmarked.
#pragma once

#include <cstddef>

#include "tables.h"

namespace fairlap::ngram {

// Of a word that is not zero.
FAIRLAP_INLINE int bit_width(uint32_t word) {
#ifdef __CUDA_ARCH__
  return 32 - __clz(word);
#else
  return 32 - __builtin_clz(word);
#endif
}

constexpr int kTrieAlignment = 16;

struct TrieShape {
  int rows;
  int depth;
};

template <class T>
class PatternTrie {
 public:
  static constexpr int kMaxDepth = 32;
  static constexpr int kMaxRows = 1024;
  static constexpr int kStride = 5;  // tokens that a walk compares at once

  // The last row is followed by a break, and by a stride that may be read but is never used.
  static constexpr size_t bytes(TrieShape shape) {
    return sizeof(Tables) + (shape.rows * (shape.depth + 1) + 1 + kStride) * sizeof(Node);
  }

  FAIRLAP_INLINE PatternTrie(void* memory, TrieShape shape)
      : rows_(shape.rows),
        depth_(shape.depth),
        tables_(*static_cast<Tables*>(memory)),
        nodes_(reinterpret_cast<Node*>(&tables_ + 1)) {}

  FAIRLAP_INLINE int rows() const { return rows_; }
  FAIRLAP_INLINE int depth() const { return depth_; }

  // To build it: `clear`, and `set_token` for every row and depth. Then `insert` every row.

  FAIRLAP_INLINE void clear(int thread, int threads) {
    clear_words(tables_.edges, thread, threads);
    FAIRLAP_NO_UNROLL
    for (int row = thread; row <= rows_; row += threads) set_token(row, 0, -1);
  }

  // The newest token has depth 1. A negative one ends the pattern.
  FAIRLAP_INLINE void set_token(int row, int depth, T token) {
    nodes_[node_of(row, depth)] = {token, kUnreached};
  }

  FAIRLAP_INLINE T token(int row, int depth) const { return nodes_[node_of(row, depth)].token; }

  // This and `walk` each have one loop, because a warp would run nested loops for the longest of
  // each among its lanes.
  FAIRLAP_INLINE void insert(int row) {
    Cursor at{token(row, 1)};
    for (;;) {
      const int own = node_of(row, at.depth + at.leaves_row);
      T text[kStride];
      for (int i = 0; i < kStride; ++i) text[i] = nodes_[own + 1 + i].token;
      if (at.leaves_row) {
        const int child = at.next >= 0 ? find_or_add_edge(at.node, own) : own;
        if (child == own) break;
        at.node = child, ++at.depth;
      }
      follow_row(at, text);
    }
    tables_.forks[row] = {static_cast<uint16_t>(at.node / (depth_ + 1u)),
                          static_cast<uint16_t>(at.depth)};
  }

  // Follows the text backwards from `newest`, and returns the last node that it reaches.
  FAIRLAP_INLINE int walk(const T* newest, uint32_t place) {
    Cursor at{read_only(newest)};
    for (;;) {
      const T* older = newest - (at.depth + at.leaves_row);
      T text[kStride];
      for (int i = 0; i < kStride; ++i) text[i] = read_only(older - i);
      if (at.leaves_row) {
        const int child = find_edge(at.node, at.next);
        if (child == kRoot) return at.node;
        at.node = child, ++at.depth;
      }
      follow_row(at, text);
      if (at.leaves_row) mark(at, place);
    }
  }

  FAIRLAP_INLINE bool is_deepest(int node) const { return node % (depth_ + 1) == depth_; }

  // Whether the row's path ends at `node`, which must be a deepest one.
  FAIRLAP_INLINE bool is_last_of(int row, int node) const {
    const Fork fork = tables_.forks[row];
    return node == node_of(row, depth_) || node == node_of(fork.row, fork.depth);
  }

  // The deepest node on the row's path that any walk has reached.
  FAIRLAP_INLINE Match best_match(int row) const {
    // Go up, fork by fork, to a row that has a mark. The path leaves that row at `shared`.
    int shared = depth_;
    while (place_at(row, 0) == kUnreached) {
      const Fork fork = tables_.forks[row];
      if (fork.depth == 0) return {};
      row = fork.row, shared = fork.depth;
    }
    uint32_t marks = ~place_at(row, 0), place = kUnreached;
    const int length = smaller(bit_width(marks), shared);
    while (marks >> (length - 1)) {
      const int depth = bit_width(marks);
      place = smaller(place, place_at(row, depth));
      marks ^= 1u << (depth - 1);
    }
    return Match::at(length, kCorpus, place);
  }

 private:
  static constexpr int kRoot = 0;  // the break before the first row
  static constexpr uint32_t kUnreached = UINT32_MAX;
  static constexpr int kEdgeShift = 20, kEdgeSlots = 1 << (32 - kEdgeShift);
  static constexpr int kNodeBits = 16;
  static constexpr uint32_t kChildMask = (1u << kNodeBits) - 1;
  static_assert(kMaxRows * (kMaxDepth + 1) <= kChildMask && kMaxRows < kEdgeSlots);

  struct alignas(8) Node {
    T token;
    uint32_t place;
  };

  // The last node of a row's path that is not its own.
  struct Fork {
    uint16_t row : 10, depth : 6;
  };

  // How far a text has come down the trie.
  struct Cursor {
    T next;  // if `leaves_row`, the text's token that the row does not have after `node`
    int node = kRoot, depth = 0;
    bool leaves_row = true;
  };

  struct Tables {
    Fork forks[kMaxRows];
    // An edge is its parent and then its child. Zero is an empty slot, since the root is no child.
    uint32_t edges[kEdgeSlots];
  };

  FAIRLAP_INLINE int node_of(int row, int depth) const { return row * (depth_ + 1) + depth; }
  FAIRLAP_INLINE uint32_t place_at(int row, int depth) const {
    return nodes_[node_of(row, depth)].place;
  }

  // Advances along the tokens of the node's own row, as far as `text` agrees with them.
  FAIRLAP_INLINE void follow_row(Cursor& at, const T (&text)[kStride]) const {
    int run = kStride;
    for (int i = kStride - 1; i >= 0; --i) {
      if (nodes_[at.node + 1 + i].token != text[i] || text[i] < 0) run = i, at.next = text[i];
    }
    at.node += run, at.depth += run;
    at.leaves_row = run < kStride;
  }

  FAIRLAP_INLINE void mark(const Cursor& at, uint32_t place) {
    uint32_t &best = nodes_[at.node].place, &unmarked = nodes_[at.node - at.depth].place;
    const uint32_t others = ~(1u << (at.depth - 1));
#ifdef __CUDA_ARCH__
    const uint32_t old = static_cast<volatile uint32_t&>(best);
    if (place < old) atomicMin(&best, place);
    if (old == kUnreached) atomicAnd(&unmarked, others);
#else
    best = smaller(best, place);
    unmarked &= others;
#endif
  }

  FAIRLAP_INLINE static uint32_t first_slot(int parent, T token) {
    return hash_on(parent, token) >> kEdgeShift;
  }

  FAIRLAP_INLINE bool joins(uint32_t edge, int parent, T token) const {
    return nodes_[edge & kChildMask].token == token &&
           static_cast<int>(edge >> kNodeBits) == parent;
  }

  // kRoot if there is none, as for any negative token.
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

  int rows_, depth_;
  Tables& tables_;
  Node* nodes_;
};

}  // namespace fairlap::ngram
