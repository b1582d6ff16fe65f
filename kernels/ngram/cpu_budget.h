// The budget as a CPU runs it: in row order, with no search for a row that it has starved.
#pragma once

#include <algorithm>

#include "problem.h"

namespace fairlap::ngram {

// `search(index, row, spare)` returns the row's best Match.
template <class Search>
void draft_in_row_order(const Problem& p, Search&& search) {
  int64_t spare = initial_spare(p);
  for (int index = 0; index < p.batch; ++index) {
    const Row row = load_row(p, index);
    spare -= row.charge;
    int granted = 0;
    if (row.cap > 0 && !is_starved(spare)) {
      const Draft draft = draft_after(row, search(index, row, spare));
      granted = grant(draft.want, spare);
      std::copy_n(draft.tokens, granted, p.draft_tokens[index] + row.base);
      spare -= granted;
    }
    p.seq_lens_this_time[index] = row.base + granted;
  }
}

}  // namespace fairlap::ngram
