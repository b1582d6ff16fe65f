// The best that we can make a CPU do. It improves on cpu_serial in three ways:
//
// - One pass serves every n. A position that holds the newest token is extended backwards.
// - SIMD tests 32 positions at a time. Once a match is known only a longer one matters, so a
//   second compare, at the depth that a longer one must reach, removes nearly all false leads.
// - Threads share the rows that the budget is sure to reach, when those repay waking them.
#include <omp.h>

#include <atomic>
#include <new>
#include <vector>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "cpu_budget.h"

namespace fairlap::ngram {
namespace {

constexpr int kStride = 32;                 // positions in one mask
constexpr int kPieceTokens = 8192;          // a thread's unit of work
constexpr int kHeadTokens = 64;             // looked at before any thread is woken
constexpr int64_t kThreadedTokens = 65536;  // one thread scans this in about the time of a fork
// Up to here the tokens fit in the cores' private caches, which a fixed schedule keeps warm.
constexpr int64_t kCachedTokens = 1 << 22;

// Bit i is set where tokens[i] == wanted.
inline uint32_t equal_mask(const Token* tokens, Token wanted) {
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

// The first position in [begin, end) that agrees with the pattern at its newest token and `depth`
// tokens before that, or `end`.
inline int next_lead(const Token* tokens, int begin, int end, const Token* newest, int depth) {
  const Token last = newest[0];
  const Token deep = newest[-depth];
  int at = std::max(begin, depth);
  for (; at + kStride <= end; at += kStride) {
    uint32_t leads = equal_mask(tokens + at, last);
    if (leads && depth) leads &= equal_mask(tokens + at - depth, deep);
    if (leads) return at + __builtin_ctz(leads);
  }
  for (; at < end; ++at) {
    if (tokens[at] == last && tokens[at - depth] == deep) return at;
  }
  return end;
}

// The better of `best` and the occurrences that end in [begin, end) of the region.
Match improve(const Problem& p, const Text& text, Region region, int begin, int end, Match best) {
  const Token* tokens = text.tokens(region);
  const Token* newest = newest_token(p, text);
  const int longest = longest_pattern(p, text);
  const bool wins_ties = Match::at(best.length(), region, begin).key > best.key;
  int needed = std::max(p.min_ngram_size, best.length() + !wins_ties);
  for (int at = begin; needed <= longest; ++at) {
    at = next_lead(tokens, at, end, newest, needed - 1);
    if (at == end) break;
    const int limit = std::min(longest, at + 1);
    int length = 1;
    while (length < limit && tokens[at - length] == newest[-length]) ++length;
    if (length >= needed) {
      best = Match::at(length, region, at);
      needed = length + 1;
    }
  }
  return best;
}

Match search_alone(const Problem& p, const Text& text, int limit = INT32_MAX) {
  const Match best = improve(p, text, kPrompt, 0, std::min(limit, text.ends(kPrompt)), {});
  if (text.ends(kPrompt) > limit) return best;
  return improve(p, text, kHistory, 0, std::min(limit, text.ends(kHistory)), best);
}

int positions(const Text& text) {
  return text.ends(kPrompt) + text.ends(kHistory);
}

// Hands out matches in row order. When a run of rows is worth threads, it searches them together.
class Lookahead {
 public:
  explicit Lookahead(const Problem& p) : p_(p) {}

  Match operator()(int index, const Row& row, int64_t spare) {
    if (index >= end_) {
      const Match early = search_alone(p_, row.text, kHeadTokens);
      if (early.length() == longest_pattern(p_, row.text)) return early;
      look_ahead(index, spare + row.charge);
    }
    return threaded_ ? Match{best_[index - begin_].load()} : search_alone(p_, row.text);
  }

 private:
  struct Piece {
    int row;    // counted from begin_
    int first;  // a position in the prompt and the history laid end to end
  };

  // Takes the rows that the budget reaches even if each drafts its whole cap.
  void look_ahead(int index, int64_t spare) {
    begin_ = index;
    texts_.clear();
    int64_t total = 0;
    for (end_ = index; end_ < p_.batch; ++end_) {
      const Row row = load_row(p_, end_);
      if (is_starved(spare - row.charge)) break;
      spare -= int64_t{row.charge} + row.cap;
      texts_.push_back(row.cap > 0 ? row.text : Text{});
      total += positions(texts_.back());
    }
    threaded_ = total >= kThreadedTokens && omp_get_max_threads() > 1;
    if (threaded_) search_together(total);
  }

  void search_together(int64_t total) {
    const std::vector<Piece> pieces = cut_into_pieces();
    best_ = std::vector<std::atomic<uint64_t>>(texts_.size());
    if (total <= kCachedTokens) {
#pragma omp parallel for schedule(static, 1)
      for (const Piece& piece : pieces) search_piece(piece);
    } else {
#pragma omp parallel for schedule(dynamic)
      for (const Piece& piece : pieces) search_piece(piece);
    }
  }

  // Every row's first piece comes before any second one, so a full match spares the row's rest.
  std::vector<Piece> cut_into_pieces() const {
    std::vector<Piece> pieces;
    for (int row = 0; row < static_cast<int>(texts_.size()); ++row) {
      if (positions(texts_[row]) > 0) pieces.push_back({row, 0});
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      const Piece next{pieces[i].row, pieces[i].first + kPieceTokens};
      if (next.first < positions(texts_[next.row])) pieces.push_back(next);
    }
    return pieces;
  }

  void search_piece(Piece piece) {
    const Text& text = texts_[piece.row];
    std::atomic<uint64_t>& shared = best_[piece.row];
    uint64_t known = shared.load(std::memory_order_relaxed);
    Match best{known};
    int first = piece.first;
    for (const Region region : {kPrompt, kHistory}) {
      const int begin = std::max(first, 0);
      const int end = std::min(first + kPieceTokens, text.ends(region));
      if (begin < end) best = improve(p_, text, region, begin, end, best);
      first -= text.ends(region);
    }
    while (best.key > known && !shared.compare_exchange_weak(known, best.key)) {
    }
  }

  const Problem& p_;
  int begin_ = 0;
  int end_ = 0;
  bool threaded_ = false;
  std::vector<Text> texts_;
  std::vector<std::atomic<uint64_t>> best_;
};

}  // namespace

extern "C" const char* fairlap_ngram_cpu_tuned(const Problem* p, void* /*stream*/) try {
  draft_in_row_order(*p, Lookahead(*p));
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of host memory";
}

}  // namespace fairlap::ngram
