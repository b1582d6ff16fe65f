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
    std::make_unsigned_t<typename Row::Bits> ranks[Shape::kKeys];  // since registers have no index
  };
  __shared__ Storage teams[Shape::kTeamsPerBlock];
  const unsigned team = Shape::kTeamsPerBlock > 1 ? threadIdx.y : 0;
  const unsigned index = blockIdx.x * Shape::kTeamsPerBlock + team;
  if (Shape::kTeamsPerBlock > 1 && index >= p.rows) return;
  Row::prefetch_start(p, index, prefetched_lines);
  const Row row(p, index);
  if (!row.needs_selection()) return row.copy(threadIdx.x, Shape::kThreads);

  Storage& storage = teams[team];
  Selector<Shape>& selector = storage.selector;
  selector.clear();
  sync_team<Shape>();
  Tile<Shape> tile;
  tile.load_row(row.order, row.keys, row.window.length);
  tile.for_each([&](int item, uint32_t rank) { storage.ranks[tile.position(item)] = rank; });

  const int k = row.window.k;
  const Bin bin = selector.narrow(row.order.kBits, k, 0, [&](auto visit) { tile.for_each(visit); });
  selector.choose(tile, bin, k);
  row.write(
      threadIdx.x, Shape::kThreads, [&](int slot) { return selector.chosen[slot]; },
      [&](int position) { return row.order.key(storage.ranks[position]); },
      [](int position) { return position; });
}

}  // namespace fairlap::topk::native
