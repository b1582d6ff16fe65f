// The budget as a CPU applies it: in row order, with no search once it is exhausted.
#pragma once

#include <algorithm>

#include "../problem.h"

namespace fairlap::ngram {

// `search(index, row, budget_left)` returns the row's best Match.
template <class Search>
void draft_in_row_order(const Problem& p, Search&& search) {
  int64_t budget_left = initial_budget(p);
  for (int index = 0; index < p.batch; ++index) {
    const auto row = load_row(p, index);
    budget_left -= row.charge;
    int granted = 0;
    if (row.cap > 0 && !is_exhausted(budget_left)) {
      const auto draft = draft_after(p, row, search(index, row, budget_left));
      granted = grant_drafts(draft.requested, budget_left);
      std::copy_n(draft.tokens, granted, p.draft_tokens[index] + row.base);
      budget_left -= granted;
    }
    finish_row(p, index, row.base, granted);
  }
  for (int index = 0; p.pads_to_max && index < p.batch; ++index) pad_to_max(p, index);
}

}  // namespace fairlap::ngram
