// The kernel for rows that fit a team's registers: one read, a radix selection, one write.
#pragma once

#include "row.cuh"
#include "select.cuh"

namespace fairlap::topk::native {

template <class Shape, class Row>
__global__ void __launch_bounds__(Shape::kThreads* Shape::kTeamsPerBlock,
                                  Shape::kBlocksPerMultiprocessor)
    select_held_rows(const __grid_constant__ Problem p, const int prefetched_lines) {
  struct Storage {
    Selector<Shape> selector;
    alignas(Run<uint32_t>) uint32_t ranks[Row::kWritesKeys ? Shape::kKeys : 1];
  };
  __shared__ Storage teams[Shape::kTeamsPerBlock];
  const unsigned team = Shape::kTeamsPerBlock > 1 ? threadIdx.y : 0;
  const unsigned index = blockIdx.x * Shape::kTeamsPerBlock + team;
  if (Shape::kTeamsPerBlock > 1 && index >= p.rows) return;
  Row::prefetch_start(p, index, 0, prefetched_lines);
  const Row row(p, index);
  if (!row.needs_selection()) return row.template copy<Shape::kThreads>();

  Storage& storage = teams[team];
  Selector<Shape>& selector = storage.selector;
  selector.clear();
  sync_team<Shape>();
  Tile<Shape> tile;
  row.load(tile, 0, row.window.length);
  tile.rank(row.order);
  if constexpr (Row::kWritesKeys) tile.store(storage.ranks);

  const int k = row.window.k;
  const Bin bin = selector.narrow(row.order.kBits, k, 0, [&](auto visit) { tile.for_each(visit); });
  selector.choose(tile, bin, k);
  row.template write<Shape::kThreads>(
      k, [&](int slot) { return selector.chosen[slot]; },
      [&](int position) { return row.order.key(storage.ranks[position]); },
      [](int position) { return position; });
}

}  // namespace fairlap::topk::native
