// The kernel for rows too long for registers. It reads nearly every row once.
//
// 1. A sample of the row gives a threshold that somewhat more than k keys should pass.
// 2. One read of the row copies those to shared memory. From SM90 a cluster of blocks shares it.
// 3. The first block selects among them, as among the keys of a short row.
//
// The sample only affects the time. Step 2 counts what passes, and if that is under k or over the
// list's capacity, the threshold is found again by radix passes over the whole row.
#pragma once

#include <cooperative_groups.h>

#include "candidates.cuh"
#include "row.cuh"

namespace fairlap::topk::native {

using LongShape = Upto8192;

struct LongStorage {
  Selector<LongShape> selector;
  Candidates<LongShape> candidates;
};

// The blocks that share a row.
template <bool kIsCluster>
struct Crew {
  __device__ static int size() { return 1; }
  __device__ static int rank() { return 0; }
  __device__ static void arrive() { __syncthreads(); }
  __device__ static void wait() {}
  template <class T>
  __device__ static const T& of_block(const T& own, int) {
    return own;
  }
};

#if __CUDA_ARCH__ >= 900
template <>
struct Crew<true> {
  using Cluster = cooperative_groups::cluster_group;
  __device__ static int size() { return Cluster::num_blocks(); }
  __device__ static int rank() { return Cluster::block_rank(); }
  __device__ static void arrive() { Cluster::barrier_arrive(); }
  __device__ static void wait() { Cluster::barrier_wait(); }
  template <class T>
  __device__ static const T& of_block(const T& own, int block) {
    return *Cluster::map_shared_rank(&own, block);
  }
};
#endif

// One run from each of equal stretches, at a hashed offset so that no period lines up with it.
struct Sample {
  int length, run_bits;

  __device__ explicit Sample(int length)
      : length(length),
        run_bits(9 + (length > kLengthForMoreSamples) + (length > kLengthForMostSamples)) {}

  __device__ int size() const { return kSampleRun << run_bits; }

  __device__ int column(unsigned position) const {
    constexpr unsigned kGoldenRatio = 0x9e3779b9;
    const unsigned run = position / kSampleRun, room = (length >> run_bits) - kSampleRun + 1;
    return (run * length >> run_bits) + __umulhi(run * run * kGoldenRatio, room) +
           position % kSampleRun;
  }

  // The threshold's place in the sample. In a very long row the margin would overflow the list, and
  // it settles for as many deviations from that as from k.
  __device__ int wanted(int k) const {
    const float rate = __fdividef(size(), length), root = __frsqrt_rn(k * rate) * k * rate;
    const float full_root = __frsqrt_rn(LongShape::kKeys * rate) * LongShape::kKeys * rate;
    const float midway = (root + full_root) * (root + full_root) / 4;
    return fminf(root * (root + kSampleDeviations) + kSampleMargin, midway);
  }
};

// One block alone, with no sample. Returns the number of candidates.
template <class Row>
__device__ __noinline__ int gather_exactly(const Problem& p, int index, LongStorage& storage) {
  const Row row(p, index);
  const int k = row.window.k, length = row.window.length;
  Candidates<LongShape>& candidates = storage.candidates;
  candidates.clear();
  const Bin bin =
      storage.selector.narrow(row.order.kBits, k, LongShape::kKeys - k, [&](auto visit) {
#pragma unroll 1
        for (int first = 0; first < length; first += LongShape::kKeys) {
          Tile<LongShape> tile;
          tile.load_row(row.order, row.keys + first, length - first);
          tile.for_each(visit);
        }
      });
  const Threshold threshold(bin, LongShape::kKeys);
  candidates.filter(row, 0, length, threshold);
  __syncthreads();
  const int count = candidates.join(1, [&](int) -> auto& { return candidates; }, threshold, k);
  __syncthreads();
  return count;
}

template <class Row, bool kIsCluster>
__global__ void __launch_bounds__(LongShape::kThreads, LongShape::kBlocksPerMultiprocessor)
    select_long_rows(const __grid_constant__ Problem p, const int prefetched_lines) {
  using Crew = Crew<kIsCluster>;
  constexpr int kThreads = LongShape::kThreads;
  extern __shared__ LongStorage long_storage[];
  Selector<LongShape>& selector = long_storage->selector;
  Candidates<LongShape>& candidates = long_storage->candidates;

  const int index = kIsCluster ? blockIdx.y : blockIdx.x;
  if (Crew::rank() == 0) Row::prefetch_start(p, index, prefetched_lines);
  const Row row(p, index);
  const int k = row.window.k, length = row.window.length;
  if (!row.needs_selection()) {
    return row.copy(Crew::rank() * kThreads + threadIdx.x, Crew::size() * kThreads);
  }
  const bool is_long = length > LongShape::kKeys;
  if (!is_long && Crew::rank() > 0) return;
  selector.clear();
  candidates.clear();
  __syncthreads();

  Tile<LongShape> tile;
  int wanted = k, slack = 0, begin = 0, end = 0;
  if (is_long) {
    const int share =
        ((length - 1) / kWarpSize >> (__ffs(Crew::size()) - 1)) * kWarpSize + kWarpSize;
    begin = Crew::rank() * share;
    end = min(begin + share, length);
    const Sample sample(length);
    tile.load(row.order, sample.size(),
              [&](int item) { return __ldg(row.keys + sample.column(tile.position(item))); });
#pragma unroll
    for (int line = 0; line < kLinesPrefetchedInSample; ++line) {
      const int column = begin + tile.position(line) * (kLineBytes / sizeof(*row.keys));
      if (column < end) prefetch(row.keys + column);
    }
    wanted = sample.wanted(k);
    slack = wanted / 8;
  } else {
    tile.load_row(row.order, row.keys, length);
    tile.for_each([&](int item, uint32_t rank) { candidates.ranks[tile.position(item)] = rank; });
  }

  // A loop, so that the second selection finds its instructions in the cache.
  Bin bin;
#pragma unroll 1
  for (bool is_sample = is_long;; is_sample = false) {
    bin =
        selector.narrow(row.order.kBits, wanted, slack, [&](auto visit) { tile.for_each(visit); });
    if (!is_sample) break;

    const Threshold threshold(bin, wanted + slack);
    candidates.filter(row, begin, end, threshold);
    Crew::arrive();
    Crew::wait();
    int count = 0;
    if (Crew::rank() == 0) {
      const auto list_of = [&](int block) -> auto& { return Crew::of_block(candidates, block); };
      count = candidates.join(Crew::size(), list_of, threshold, k);
    }
    // No block may leave while its list is being read.
    Crew::arrive();
    Crew::wait();
    if (Crew::rank() > 0) return;
    if (__builtin_expect(count == 0, 0)) count = gather_exactly<Row>(p, index, *long_storage);

    tile.count = count;
#pragma unroll
    for (int item = 0; item < LongShape::kItems; ++item) {
      const int position = tile.position(item);
      tile.ranks[item] = position < count ? candidates.ranks[position] : row.order.kWorst;
    }
    wanted = k;
    slack = 0;
  }

  selector.choose(tile, bin, k);
  row.write(
      threadIdx.x, kThreads, [&](int slot) { return selector.chosen[slot]; },
      [&](int position) { return row.order.key(candidates.ranks[position]); },
      [&](int position) { return is_long ? candidates.columns[position] : position; });
}

}  // namespace fairlap::topk::native
