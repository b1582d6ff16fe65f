// The production algorithm, and the true CPU compute baseline: one thread slides a window over the
// row once per n, and stops at the first match.
#include "cpu_budget.h"

namespace fairlap::ngram {
namespace {

// Out of line, so that the hot loop keeps its own registers and alignment.
[[gnu::noinline]] int find_first(const Token* tokens, int size, const Token* pattern, int n) {
  for (int start = 0; start + n < size; ++start) {
    int equal = 0;
    while (equal < n && tokens[start + equal] == pattern[equal]) ++equal;
    if (equal == n) return start;
  }
  return -1;
}

Match search(const Problem& p, const Text& text) {
  for (int n = longest_pattern(p, text); n >= p.min_ngram_size; --n) {
    const Token* pattern = newest_token(p, text) + 1 - n;
    for (const Region region : {kPrompt, kHistory}) {
      const int start = find_first(text.tokens(region), text.size(region), pattern, n);
      if (start >= 0) return Match::at(n, region, start + n - 1);
    }
  }
  return {};
}

}  // namespace

extern "C" const char* fairlap_ngram_cpu_serial(const Problem* p, void* /*stream*/) {
  draft_in_row_order(*p, [p](int, const Row& row, int64_t) { return search(*p, row.text); });
  return nullptr;
}

}  // namespace fairlap::ngram
