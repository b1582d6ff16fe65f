// The n-gram ops, from their arguments to a problem. harness/fairlap/ngram/ops.py declares them.
#include "../common/op.h"

#include <cstring>
#include <tuple>

#include "lookup_options.h"
#include "problem.h"

namespace fairlap::ngram {
namespace {

constexpr Dtypes kInt32 = {Dtype::kInt32}, kInt64 = {Dtype::kInt64};
constexpr int kMaxRowTokens = (1 << kPositionBits) - 1;
constexpr int64_t kUnlimitedThreshold = int64_t{1} << 62;  // more than any batch can spend

Tensor token_rows(Arguments& a, std::string_view name, Dtypes dtypes) {
  const Tensor rows = a.matrix(name, dtypes);
  at_most(kMaxRowTokens, name, rows.width, " tokens wide");
  return rows;
}

// The smallest and the largest n, which is at least 1.
std::pair<int32_t, int32_t> pattern_sizes(const Arguments& a, std::string_view min_name,
                                          std::string_view max_name) {
  const int64_t min = a.has(min_name) ? a.integer(min_name, 1) : 1, max = a.integer(max_name, 1);
  if (min > max) refuse(min_name, " (", min, ") is above ", max_name, " (", max, ")");
  return {nearest_int32(min), nearest_int32(max)};
}

int64_t threshold(const Arguments& a, const char* variable, int64_t otherwise) {
  if (a.has("threshold")) return a.integer("threshold", 0);
  const char* text = std::getenv(variable);
  if (!text) return otherwise;
  char* end;
  const int64_t number = std::strtoll(text, &end, 10);
  if (number < 0 || end[std::strspn(end, " \t\r\n")])
    refuse("threshold: $", variable, " must be a whole number, not '", text, "'");
  return end == text ? otherwise : number;
}

// What FastDeploy's three ops share. `prompts` sets the batch size.
Problem fastdeploy_op(Op op, Arguments& a, const Tensor& prompts, std::string_view prompt_lens,
                      const Tensor& generated) {
  const bool is_hybrid = op == Op::kHybrid;
  const auto column = [&](std::string_view name, Dtypes dtypes) {
    return with_rows_of(prompts, a.column(name, dtypes));
  };
  Problem p{};
  p.op = op;
  p.batch = at_most(INT32_MAX, prompts.name, prompts.rows(), " rows");
  p.prompts = prompts;
  p.prompt_lens = column(prompt_lens, kInt64);
  p.generated = with_rows_of(prompts, generated);
  p.step_idx = column("step_idx", kInt64);
  p.draft_token_num = column("draft_token_num", kInt32);
  p.draft_tokens = with_rows_of(prompts, token_rows(a, "draft_tokens", kInt64));
  p.seq_lens_this_time = column("seq_lens_this_time", kInt32);
  p.seq_lens_decoder = column("seq_lens_decoder", kInt32);
  p.max_dec_len = column("max_dec_len", kInt64);
  // The kernels also load the columns that an op lacks, so those must point at valid memory.
  p.generated_starts = op == Op::kSplit ? column("prompt_lens", kInt64) : p.prompt_lens;
  p.seq_lens_encoder = is_hybrid ? p.seq_lens_decoder : column("seq_lens_encoder", kInt32);

  std::tie(p.min_ngram_size, p.max_ngram_size) =
      pattern_sizes(a, "min_ngram_size", "max_ngram_size");
  p.max_draft_tokens = nearest_int32(a.integer("max_draft_tokens", 0));
  p.threshold = std::min(is_hybrid ? threshold(a, "SPEC_TOKENUM_THRESHOLD", 1024)
                                   : threshold(a, "INFER_WITH_REFERENCE_TOKENUM_THRESHOLD", 128),
                         kUnlimitedThreshold);
  p.pads_to_max = a.flag("pad_to_max");
  if (p.pads_to_max) {
    if (p.draft_tokens.width <= p.max_draft_tokens)
      refuse("draft_tokens has ", p.draft_tokens.width, " slots a row, and pad_to_max needs ",
             "max_draft_tokens + 1");
    p.draft_tokens.width = p.max_draft_tokens + 1;
  }
  return p;
}

Problem ngram_match(Arguments& a, Variant&) {
  const Tensor tokens = token_rows(a, "token_ids_all", kInt64);
  return fastdeploy_op(Op::kMatch, a, tokens, "prompt_lens", tokens);
}

Problem ngram_match_split(Arguments& a, Variant&) {
  const Tensor prompts = token_rows(a, "input_ids", kInt64);
  const Tensor generated = token_rows(a, "token_ids_all", kInt64);
  return fastdeploy_op(Op::kSplit, a, prompts, "input_ids_len", generated);
}

Problem hybrid_mtp_ngram(Arguments& a, Variant&) {
  const Tensor prompts = token_rows(a, "input_ids", kInt64);
  const Tensor generated = token_rows(a, "pre_ids", kInt64);
  return fastdeploy_op(Op::kHybrid, a, prompts, "input_ids_len", generated);
}

void add_corpus(Arguments& a, Dtype token_type, Options& options) {
  const Tensor corpus = a.column("corpus", kIntegers);
  if (corpus.dtype != token_type)
    refuse_type("corpus holds ", corpus.dtype, ", but tokens is ", token_type,
                "; make it with dtype=", token_type);
  const int64_t slots = corpus.rows() - Corpus<int>::kHeaderWords - Corpus<int>::kMarginWords;
  if (slots <= 0 || slots > kMaxRowTokens + 1 || corpus.rows() % 4 ||
      corpus.memory.stride != bytes_of(token_type))
    refuse("corpus is not the storage of a Corpus");
  options.corpus = corpus.memory.data;
  options.corpus_slots = slots;
}

// Both token types have one layout.
LookupCall<int64_t> prompt_lookup(Arguments& a, Variant& variant) {
  LookupCall<int64_t> call{};
  auto& [scratch, p, options, conversion] = call;

  // The pool of histories.
  const Tensor tokens = token_rows(a, "tokens", kIntegers);
  p.prompts = tokens;
  p.lengths = with_rows_of(tokens, a.column("lengths", kInt32));
  options.pool_rows = at_most(INT32_MAX, "tokens", tokens.rows(), " rows");
  if (options.pool_rows == 0) p.prompts.width = 0;  // or a kernel would prefetch from row 0
  variant.set("has_int64_tokens", tokens.dtype == Dtype::kInt64);

  // The search.
  std::tie(p.min_ngram_size, p.max_ngram_size) = pattern_sizes(a, "min_n", "max_n");
  p.prefers_last = a.flag("match");
  if (a.has("corpus")) add_corpus(a, tokens.dtype, options);

  // The items, and their outputs.
  const Tensor rows = a.column("rows", kIntegers), &items = rows ? rows : tokens;
  const auto column = [&](std::string_view name, Dtypes dtypes) {
    return with_rows_of(items, a.column(name, dtypes));
  };
  const int k = at_most(kMaxRowTokens, "k", a.integer("k", 0));
  a.allocate("out[0]", {items.rows(), k}, tokens.dtype);
  a.allocate("out[1]", {items.rows()}, Dtype::kInt32);
  const Tensor drafts = with_rows_of(items, a.matrix("out[0]", kIntegers));
  if (drafts.width != k) refuse("out[0] has ", drafts.width, " slots a row, but k is ", k);
  p.batch = at_most(INT32_MAX, items.name, items.rows(), " rows");
  p.draft_tokens = drafts;
  p.counts = column("out[1]", kInt32);
  options.rows = rows;
  options.match_lengths = column("out_match_lengths", kInt32);
  conversion.has_int64_drafts = drafts.dtype == Dtype::kInt64;
  conversion.pads = column("pad", kIntegers);
  conversion.is_needed = a.has_tensor("pad") || drafts.dtype != tokens.dtype;
  if (!a.has_tensor("pad")) p.pad = a.item("pad", drafts.dtype);

  // The limits on a draft.
  options.max_counts = column("max_counts", kIntegers);
  options.stop_count = a.list("stop_tokens", options.stop_tokens);
  options.vocab_size = a.integer("vocab_size", 1);
  options.match_factor = a.has("match_factor") ? a.number("match_factor").real : INFINITY;
  if (!(options.match_factor >= 0))
    refuse("match_factor must be at least 0, not ", options.match_factor);

  options.any_given = options.rows.data || options.max_counts.data || options.match_lengths.data ||
                      options.corpus || options.stop_count || options.vocab_size ||
                      options.match_factor != INFINITY;
  return call;
}

}  // namespace

FAIRLAP_OP(ngram_match)
FAIRLAP_OP(ngram_match_split)
FAIRLAP_OP(hybrid_mtp_ngram)
FAIRLAP_OP(prompt_lookup)

}  // namespace fairlap::ngram
