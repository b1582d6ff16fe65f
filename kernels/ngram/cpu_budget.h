// The budget as a CPU runs it: in row order, with no search for a row that it has starved.
#pragma once

#include <algorithm>

#include "lookup.h"
#include "problem.h"

namespace fairlap::ngram {

// `search(index, row, spare)` returns the row's best Match.
template <class P, class Search>
void draft_in_row_order(const P& p, Search&& search) {
  int64_t spare = initial_spare(p);
  for (int index = 0; index < p.batch; ++index) {
    const auto row = load_row(p, index);
    spare -= row.charge;
    int granted = 0;
    if (row.cap > 0 && !is_starved(spare)) {
      const auto draft = draft_after(p, row, search(index, row, spare));
      granted = grant(draft.want, spare);
      std::copy_n(draft.tokens, granted, p.draft_tokens[index] + row.base);
      spare -= granted;
    }
    finish_row(p, index, row.base, granted);
  }
}

}  // namespace fairlap::ngram
