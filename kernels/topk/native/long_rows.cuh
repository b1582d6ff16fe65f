// The kernel for rows too long for registers. It reads nearly every row once.
//
// 1. A sample of the row gives a threshold that somewhat more than k keys should pass.
// 2. One read of the row copies those to shared memory. From SM90 a cluster of blocks shares it.
// 3. The first block selects among them, as among the keys of a short row.
//
// The sample only affects the time. Step 2 counts what passes, and if that is under k or over the
// list's capacity, the threshold is found again by radix passes over the whole row.
#pragma once

#include "candidates.cuh"
#include "crew.cuh"
#include "row.cuh"
#include "sample.cuh"

namespace fairlap::topk::native {

using LongShape = Upto8192;

struct LongStorage {
  Selector<LongShape> selector;
  Candidates<LongShape> candidates;
};

// One block alone, with no sample. Returns the number of candidates.
template <class Row>
__device__ __noinline__ int gather_exactly(const Problem& p, unsigned index, LongStorage& storage) {
  const Row row(p, index);
  const int k = row.window.k, length = row.window.length;
  Candidates<LongShape>& candidates = storage.candidates;
  candidates.clear();
  const Bin bin =
      storage.selector.narrow(row.order.kBits, k, LongShape::kKeys - k, [&](auto visit) {
#pragma unroll 1
        for (int first = 0; first < length; first += LongShape::kKeys) {
          Tile<LongShape> tile;
          row.load(tile, first, length);
          tile.rank(row.order);
          tile.for_each(visit);
        }
      });
  const Threshold threshold(bin, LongShape::kKeys, row.order.kWorst);
  candidates.filter(row, 0, length, threshold);
  __syncthreads();
  return candidates.complete(threshold, k);
}

template <class Row, bool kIsCluster>
__global__ void __launch_bounds__(LongShape::kThreads, LongShape::kBlocksPerMultiprocessor)
    select_long_rows(const __grid_constant__ Problem p, const int prefetched_lines) {
  using Crew = Crew<kIsCluster>;
  constexpr int kThreads = LongShape::kThreads;
  extern __shared__ LongStorage long_storage[];
  Selector<LongShape>& selector = long_storage->selector;
  Candidates<LongShape>& candidates = long_storage->candidates;

  const unsigned index = kIsCluster ? blockIdx.y : blockIdx.x;
  Row::prefetch_start(p, index, Crew::rank() * prefetched_lines, prefetched_lines);
  const Row row(p, index);
  const int k = row.window.k, length = row.window.length;
  const bool is_long = length > LongShape::kKeys && k > 0;
  if (!is_long && Crew::rank() > 0) return;
  if (!row.needs_selection()) return row.template copy<kThreads>();
  selector.clear();
  candidates.clear();
  __syncthreads();

  Tile<LongShape> tile;
  Aim aim{k, 0};
  int begin = 0, end = 0;
  if (is_long) {
    Crew::announce_ready();
    const Sample<LongShape> sample(length);
    sample.load(tile, row);
    const int share = ((length - 1u) / Crew::size() | (kWarpSize - 1)) + 1;
    begin = Crew::rank() * share;
    end = min(begin + share, length);
#pragma unroll
    for (int line = 0; line < kLinesPrefetchedInSample; ++line) {
      const int column = begin + (line * kThreads + threadIdx.x) * Row::kLineKeys;
      if (column < end) prefetch(row.keys + column);
    }
    aim = sample.aim(k);
  } else {
    row.load(tile, 0, length);
  }
  tile.rank(row.order);
  if (!is_long) tile.store(candidates.ranks);

  // A loop, so that the second selection finds its instructions in the cache.
  Bin bin;
#pragma unroll 1
  for (bool is_sample = is_long;; is_sample = false) {
    bin = selector.narrow(row.order.kBits, aim.wanted, aim.slack,
                          [&](auto visit) { tile.for_each(visit); });
    if (!is_sample) break;

    const Threshold threshold(bin, aim.wanted + aim.slack, row.order.kWorst);
    candidates.filter(row, begin, end, threshold);
    Crew::deliver(candidates, [&](auto& leaders) { candidates.send(leaders, k); });
    if (Crew::rank() > 0) return;
    int count = candidates.complete(threshold, k);
    if (__builtin_expect(count == 0, 0)) count = gather_exactly<Row>(p, index, *long_storage);

    tile.load(count, true, row.order.kWorst,
              [&](int run) { return candidates.ranks + tile.position(run * kRun); });
    aim = {k, 0};
  }

  selector.choose(tile, bin, k);
  row.template write<kThreads>(
      k, [&](int slot) { return selector.chosen[slot]; },
      [&](int position) { return row.order.key(candidates.ranks[position]); },
      [&](int position) { return is_long ? candidates.columns[position] : position; });
}

}  // namespace fairlap::topk::native
