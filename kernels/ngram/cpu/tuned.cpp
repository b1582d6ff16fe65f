// The best that we can make a CPU do. It improves on cpu_serial in three ways:
//
// - One scan serves every n. A position that holds the newest token is extended backwards.
// - SIMD tests 32 positions at a time. Once a match is known only a longer one matters, so a
//   second compare, at the depth that a longer one must reach, removes most false candidates.
// - Threads share the rows that the budget is sure to reach, when those repay waking them.
#include <omp.h>

#include <atomic>
#include <new>
#include <vector>

#include "budget.h"
#include "candidates.h"
#include "lookup.h"

namespace fairlap::ngram {
namespace {

constexpr int kPieceTokens = 8192;          // a thread's unit of work
constexpr int kHeadTokens = 64;             // looked at before any thread is woken
constexpr int64_t kThreadedTokens = 65536;  // one thread scans this in about the time of a fork
// Up to here the tokens fit in the cores' private caches, which a fixed schedule keeps warm.
constexpr int64_t kCachedTokens = 1 << 22;

// The better of `best` and the occurrences at the places [begin, end) of the region.
template <class P>
Match improve(const P& p, const typename P::Text& text, Region region, int begin, int end,
              Match best) {
  using T = typename P::Token;
  const T* tokens = text.tokens(region);
  const T* newest = newest_token(p, text);
  const int longest = longest_pattern(p, text), ends = count_ends(text, region);
  int needed = length_to_beat(p, best, region, begin);
  for (int place = begin; needed <= longest; ++place) {
    const Candidates<T> candidates{tokens, newest[0], newest[1 - needed], needed - 1};
    const int at =
        p.prefers_last ? candidates.last(ends - end, ends - place) : candidates.first(place, end);
    if (at < 0) break;
    place = flip(p, ends, at);
    const int limit = std::min(longest, at + 1);
    int length = 1;
    while (length < limit && tokens[at - length] == newest[-length]) ++length;
    if (length >= needed) {
      best = Match::at(length, region, place);
      needed = length + 1;
    }
  }
  return best;
}

template <class P>
Match search_alone(const P& p, const typename P::Text& text, int limit = INT32_MAX) {
  const Match best = improve(p, text, kPrompt, 0, std::min(limit, count_ends(text, kPrompt)), {});
  if (count_ends(text, kPrompt) > limit) return best;
  return improve(p, text, kHistory, 0, std::min(limit, count_ends(text, kHistory)), best);
}

template <class Text>
int positions(const Text& text) {
  return count_ends(text, kPrompt) + count_ends(text, kHistory);
}

// Hands out matches in row order. Where the next rows repay threads, it searches them together.
template <class P>
class Lookahead {
  using Text = typename P::Text;
  using Row = RowOf<Text>;

 public:
  explicit Lookahead(const P& p) : p_(p) {}

  Match operator()(int index, const Row& row, int64_t budget_left) {
    if (index >= end_) {
      const Match early = search_alone(p_, row.text, kHeadTokens);
      if (early.length() == longest_pattern(p_, row.text)) return early;
      look_ahead(index, budget_left + row.charge);
    }
    return threaded_ ? Match{best_[index - begin_].load()} : search_alone(p_, row.text);
  }

 private:
  struct Piece {
    int row;    // counted from begin_
    int first;  // a place in the prompt and the history laid end to end
  };

  // Takes the rows that the budget reaches even if each drafts its whole cap.
  void look_ahead(int index, int64_t budget_left) {
    begin_ = index;
    texts_.clear();
    int64_t total = 0;
    for (end_ = index; end_ < p_.batch; ++end_) {
      const Row row = load_row(p_, end_);
      if (is_exhausted(budget_left - row.charge)) break;
      budget_left -= int64_t{row.charge} + row.cap;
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

  // Every row's first piece comes before any second one, so a full match skips the rest of its row.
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
      const int end = std::min(first + kPieceTokens, count_ends(text, region));
      if (begin < end) best = improve(p_, text, region, begin, end, best);
      first -= count_ends(text, region);
    }
    while (best.key > known && !shared.compare_exchange_weak(known, best.key)) {
    }
  }

  const P& p_;
  int begin_ = 0;
  int end_ = 0;
  bool threaded_ = false;
  std::vector<Text> texts_;
  std::vector<std::atomic<uint64_t>> best_;
};

void search_and_write(const Problem& p) {
  draft_in_row_order(p, Lookahead(p));
}

template <class T>
void search_and_write(const LookupCall<T>& call) {
  const Converting<T> p{{call.lookup, call.options}, call.conversion};
  const int pieces = p.options.corpus ? corpus_of(p).length / kPieceTokens : 0;
  look_up(p, Lookahead(p), pieces > 1 ? std::min(pieces, omp_get_max_threads()) : 1);
}

template <class Call>
const char* draft(const Call& call) try {
  search_and_write(call);
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of host memory";
}

}  // namespace

extern "C" {

const char* fairlap_ngram_cpu_tuned(const Problem* p, void* /*stream*/) {
  return draft(*p);
}
const char* fairlap_lookup_int32_cpu_tuned(const LookupCall<int32_t>* p, void* /*stream*/) {
  return draft(*p);
}
const char* fairlap_lookup_int64_cpu_tuned(const LookupCall<int64_t>* p, void* /*stream*/) {
  return draft(*p);
}

}  // extern "C"

}  // namespace fairlap::ngram
