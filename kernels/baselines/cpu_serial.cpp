// The production algorithm, and the true CPU compute baseline: one thread slides a window over the
// row once per n, and stops at the first match. A corpus is searched as cpu_tuned does, on one
// thread.
#include <new>

#include "../ngram/cpu/budget.h"
#include "../ngram/cpu/lookup.h"

namespace fairlap::ngram {
namespace {

// Out of line, so that the hot loop keeps its own registers and alignment.
template <bool kLast, class T>
[[gnu::noinline]] int find(const T* tokens, int size, const T* pattern, int n) {
  for (int tried = 0; tried + n < size; ++tried) {
    const int start = kLast ? size - n - 1 - tried : tried;
    int equal = 0;
    while (equal < n && tokens[start + equal] == pattern[equal]) ++equal;
    if (equal == n) return start;
  }
  return -1;
}

template <class P>
Match search(const P& p, const typename P::Text& text) {
  using T = typename P::Token;
  const auto find_preferred = p.prefers_last ? find<true, T> : find<false, T>;
  for (int n = longest_pattern(p, text); n >= p.min_ngram_size; --n) {
    const T* pattern = newest_token(p, text) + 1 - n;
    for (const Region region : {kPrompt, kHistory}) {
      const int start = find_preferred(text.tokens(region), text.size(region), pattern, n);
      if (start >= 0) return Match::at(n, region, flip(p, count_ends(text, region), start + n - 1));
    }
  }
  return {};
}

const char* draft(const Problem& p) {
  draft_in_row_order(p, [&p](int, const auto& row, int64_t) { return search(p, row.text); });
  return nullptr;
}

template <class T>
const char* draft(const LookupCall<T>& call) try {
  const Converting<T> p{{call.lookup, call.options}, call.conversion};
  look_up(p, [&p](int, const auto& row, int64_t) { return search(p, row.text); }, 1);
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of host memory";
}

}  // namespace

extern "C" {

const char* fairlap_ngram_cpu_serial(const Problem* p, void* /*stream*/) {
  return draft(*p);
}
const char* fairlap_lookup_int32_cpu_serial(const LookupCall<int32_t>* p, void* /*stream*/) {
  return draft(*p);
}
const char* fairlap_lookup_int64_cpu_serial(const LookupCall<int64_t>* p, void* /*stream*/) {
  return draft(*p);
}

}  // extern "C"

}  // namespace fairlap::ngram
