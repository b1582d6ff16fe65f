// One call of an n-gram drafting op, and the rules that every implementation shares.
//
// Search. The pattern of size n is a row's newest n tokens. The longest pattern that occurs wins;
// among its occurrences, the prompt beats the history and the leftmost beats the rest. An
// occurrence needs a token after it in its own region. The row *wants* the tokens that follow, up
// to its cap and to the end of the region.
//
// Budget. `spare` starts at the threshold less the number of active rows. In row order it falls by
// the row's charge, and then by the row's grant: nothing if spare <= 1, else min(want, spare).
// It never rises, so subtracting wants in place of grants changes no grant. That makes the budget
// a prefix sum.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FAIRLAP_INLINE __host__ __device__ __forceinline__
#else
#define FAIRLAP_INLINE inline
#endif

namespace fairlap::ngram {

using Token = int64_t;

// Rows hold fewer than 2^26 tokens, so that a match fits in a word with bits to spare.
constexpr int kPositionBits = 26;

// Strides count bytes, and rows are unsigned, which makes an address two GPU instructions.
template <class T>
FAIRLAP_INLINE T* row_address(T* data, int64_t stride, uint32_t row) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(data) + row * stride);
}

template <class T>
struct Column {
  T* data;
  int64_t stride;
  FAIRLAP_INLINE T& operator[](uint32_t row) const { return *row_address(data, stride, row); }
};

template <class T>
struct Matrix {
  T* data;
  int64_t stride;
  int32_t width;
  FAIRLAP_INLINE T* operator[](uint32_t row) const { return row_address(data, stride, row); }
};

enum class Op : int32_t { kMatch, kSplit, kHybrid };

// Mirrored by harness/fairlap/ngram/problem.py. A column that the op lacks must alias another of
// its type: its values are ignored, and a row loads with no branch between the loads.
struct Problem {
  Matrix<const Token> prompts;
  Column<const int64_t> prompt_lens;
  Matrix<const Token> generated;
  Column<const int64_t> generated_starts;  // not in kHybrid
  Column<const int64_t> step_idx;
  Column<const int32_t> draft_token_num;  // not in kHybrid
  Matrix<Token> draft_tokens;
  Column<int32_t> seq_lens_this_time;
  Column<const int32_t> seq_lens_encoder;  // not in kHybrid
  Column<const int32_t> seq_lens_decoder;
  Column<const int64_t> max_dec_len;
  int64_t threshold;
  void* scratch;  // device memory in any state, for the GPU implementations
  int32_t batch;
  int32_t max_ngram_size;
  int32_t min_ngram_size;
  int32_t max_draft_tokens;
  Op op;
};

template <class T>
FAIRLAP_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

// `value` within [0, limit], and 0 where the limit is negative.
template <class T>
FAIRLAP_INLINE int clamp_length(T value, int limit) {
  const int length = value < 0 ? 0 : static_cast<int>(smaller<T>(value, limit));
  return length < 0 ? 0 : length;
}

enum Region : int { kPrompt, kHistory };

// What a row searches.
struct Text {
  const Token* prompt;
  const Token* history;
  int prompt_len;
  int history_len;

  FAIRLAP_INLINE const Token* tokens(Region region) const {
    return region == kPrompt ? prompt : history;
  }
  FAIRLAP_INLINE int size(Region region) const {
    return region == kPrompt ? prompt_len : history_len;
  }
  // An occurrence can end on any token but the region's last.
  FAIRLAP_INLINE int ends(Region region) const { return size(region) ? size(region) - 1 : 0; }
};

struct Row {
  Text text;
  int cap;     // the most drafts that the row can want; 0 if it may not draft
  int charge;  // what the budget loses before this row's grant
  int base;    // the row's length without drafts, and so the column of its first draft
};

// The pattern of size n is the n tokens that end here.
FAIRLAP_INLINE const Token* newest_token(const Problem& p, const Text& text) {
  return text.history + text.history_len - (p.op == Op::kMatch);
}

FAIRLAP_INLINE int longest_pattern(const Problem& p, const Text& text) {
  return smaller(p.max_ngram_size, text.history_len);
}

FAIRLAP_INLINE bool is_active(const Problem& p, uint32_t row) {
  return (p.seq_lens_encoder[row] > 0) | (p.seq_lens_decoder[row] > 0);
}

inline int64_t initial_spare(const Problem& p) {
  int64_t spare = p.threshold;
  for (int row = 0; row < p.batch; ++row) spare -= is_active(p, row);
  return spare;
}

// Clamps every length, so that no value in a tensor leads out of bounds.
FAIRLAP_INLINE Row load_row(const Problem& p, uint32_t index) {
  const int64_t prompt_len = p.prompt_lens[index];
  const int64_t generated_start = p.generated_starts[index];
  const int64_t step = p.step_idx[index];
  const int64_t max_dec_len = p.max_dec_len[index];
  const int draft_token_num = p.draft_token_num[index];
  const int own = p.seq_lens_this_time[index];
  const int encoder = p.seq_lens_encoder[index];
  const int decoder = p.seq_lens_decoder[index];

  const bool hybrid = p.op == Op::kHybrid;
  const int start = clamp_length(generated_start, hybrid ? 0 : p.generated.width);
  Row row;
  row.text.prompt = p.prompts[index];
  row.text.prompt_len = clamp_length(prompt_len, p.prompts.width);
  row.text.history = p.generated[index] + start;
  // Outside kMatch the newest token lies just past the history, and must be in the row too.
  row.text.history_len = clamp_length(step, p.generated.width - start - (p.op != Op::kMatch));

  const bool keeps_own = hybrid || encoder > 0;
  const bool may_draft = hybrid ? own > 0 : encoder <= 0 && decoder != 0;
  row.base = keeps_own ? own : decoder != 0;
  const int held = row.base < 1 ? 1 : row.base;  // as base wherever the row may draft
  const int asked = hybrid ? p.max_draft_tokens - held + 1 : draft_token_num;
  const int steps_left = clamp_length(max_dec_len, INT32_MAX) - row.text.history_len - 1;
  const int room = may_draft ? p.draft_tokens.width - held : 0;
  row.cap = clamp_length(asked, smaller(steps_left, room));
  row.charge = keeps_own && own > 0 ? own - (row.cap > 0) : 0;
  if (longest_pattern(p, row.text) < p.min_ngram_size) row.cap = 0;
  return row;
}

// An occurrence, packed so that the better of two is the larger. One maximum over every end
// position therefore settles all n at once.
struct Match {
  static constexpr int kPlaceBits = kPositionBits + 1;
  static constexpr int kBits = kPlaceBits + kPositionBits;
  static constexpr uint32_t kPlaceMask = (1u << kPlaceBits) - 1;

  uint64_t key;  // 0 is no match

  // `end` is the position of the occurrence's last token.
  FAIRLAP_INLINE static Match at(int length, Region region, int end) {
    const uint32_t place = static_cast<uint32_t>(region) << kPositionBits | end;
    return {static_cast<uint64_t>(length) << kPlaceBits | (place ^ kPlaceMask)};
  }
  FAIRLAP_INLINE int length() const { return static_cast<int>(key >> kPlaceBits); }
  FAIRLAP_INLINE Region region() const { return key >> kPositionBits & 1 ? kPrompt : kHistory; }
  FAIRLAP_INLINE int end() const { return static_cast<int>(~key & (kPlaceMask >> 1)); }
};

struct Draft {
  const Token* tokens;
  int want;
};

FAIRLAP_INLINE Draft draft_after(const Row& row, Match match) {
  if (match.key == 0) return {nullptr, 0};
  const int first = match.end() + 1;
  return {row.text.tokens(match.region()) + first,
          smaller(row.cap, row.text.size(match.region()) - first)};
}

// `spare` is what is left after the row's charge.
FAIRLAP_INLINE bool is_starved(int64_t spare) {
  return spare <= 1;
}

FAIRLAP_INLINE int grant(int want, int64_t spare) {
  return is_starved(spare) ? 0 : static_cast<int>(smaller<int64_t>(want, spare));
}

}  // namespace fairlap::ngram
