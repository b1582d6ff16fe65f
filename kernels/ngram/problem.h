// One call of a FastDeploy op: the search of match.h in a prompt and a history, under a budget.
//
// `budget_left` starts at the threshold minus the number of active rows. In row order it falls by
// the row's charge, and then by the drafts that the row is granted: none if budget_left <= 1, and
// otherwise min(requested, budget_left). It never rises, so subtracting `requested` in place of
// `granted` gives the same result. That makes the budget a prefix sum.
#pragma once

#include "match.h"

namespace fairlap::ngram {

using Token = int64_t;

// What a row searches.
struct Text {
  static constexpr int kRegions = 2;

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
};

using Row = RowOf<Text>;

enum class Op : int32_t { kMatch, kSplit, kHybrid };

// A column that the op lacks aliases another of its type: its values are ignored, and a row loads
// with no branch between the loads.
struct Problem {
  using Token = ngram::Token;
  using Text = ngram::Text;
  static constexpr bool kHasBudget = true;
  static constexpr bool kHasOptions = false;
  static constexpr bool kPadsToMax = false;
  static constexpr bool prefers_last = false;

  Scratch scratch;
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
  int32_t batch;
  int32_t max_ngram_size;
  int32_t min_ngram_size;
  int32_t max_draft_tokens;
  Op op;
  bool pads_to_max;  // to the width of `draft_tokens`
};

// On the GPU such a call has kernels of its own, so that the others pay nothing.
struct PaddedToMax : Problem {
  static constexpr bool kPadsToMax = true;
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

inline int64_t initial_budget(const Problem& p) {
  int64_t budget_left = p.threshold;
  for (int row = 0; row < p.batch; ++row) budget_left -= is_active(p, row);
  return budget_left;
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

FAIRLAP_INLINE void finish_row(const Problem& p, uint32_t index, int base, int granted) {
  p.seq_lens_this_time[index] = base + granted;
}

// Once a decoding row is finished, this repeats its last token to the full width.
FAIRLAP_INLINE void pad_to_max(const Problem& p, uint32_t index) {
  const int length = p.seq_lens_this_time[index], decoder = p.seq_lens_decoder[index];
  const bool is_decoding =
      p.op == Op::kHybrid ? decoder > 0 : p.seq_lens_encoder[index] <= 0 && decoder != 0;
  if (!is_decoding || length <= 0 || length >= p.draft_tokens.width) return;
  Token* const slots = p.draft_tokens[index];
  const Token last = slots[length - 1];
  FAIRLAP_NO_UNROLL
  for (int slot = length; slot < p.draft_tokens.width; ++slot) slots[slot] = last;
  p.seq_lens_this_time[index] = p.draft_tokens.width;
}

}  // namespace fairlap::ngram
