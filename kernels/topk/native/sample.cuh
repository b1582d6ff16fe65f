// A sample of a long row, and the threshold that it suggests.
#pragma once

#include "select.cuh"

namespace fairlap::topk::native {

// Ranks under `limit` pass. If `has_ties`, too many keys may have the rank `limit` to pass as well.
struct Threshold {
  uint32_t limit;
  bool has_ties;

  // Passes the keys through `bin`, which narrowing left with at most `most` unless it is one rank.
  __device__ Threshold(Bin bin, int most, uint32_t worst)
      : has_ties(bin.through() > most || bin.high() == worst) {
    limit = bin.high() + !has_ties;
  }
};

constexpr int kSampledRunKeys = 4;

struct SampleSize {
  uint16_t stride_bits;
  uint16_t wanted;  // the threshold's place in the sample
};

// A shorter row gets a denser sample, which lets fewer keys through.
struct SampleOptions {
  static constexpr int kHalvings = 3;
  SampleSize by_halvings[kHalvings + 1];  // of the width, after which the row still fits

  template <class Row>
  __device__ SampleSize for_row(const Row& row) const {
    SampleSize size = by_halvings[0];
#pragma unroll
    for (int i = 1; i <= kHalvings; ++i)
      if (row.window.length <= row.p.lengths.limit >> i) size = by_halvings[i];
    return size;
  }
};

// A run of adjacent keys from each stretch of 2^stride_bits positions. Its offset in the stretch is
// hashed, so that no period in the row lines up with it. The `misleading` pattern of
// harness/fairlap/benchmarks/topk/rows.py is built against these positions.
template <class Row>
class Sample {
  using Bits = typename Row::Bits;
  using Order = typename Row::Order;

 public:
  struct alignas(kSampledRunKeys * sizeof(Bits)) Run {
    uint32_t words[kSampledRunKeys / Order::kKeysPerWord];
  };

  // It borrows the list of candidates, which is still empty.
  __device__ Sample(Block& block, SampleSize size)
      : block(block), size(size), runs(reinterpret_cast<Run*>(block.entries())) {}

  __device__ __forceinline__ void copy(Span<Bits> span) const {
#pragma unroll 1
    for (uint32_t run = threadIdx.x; run < runs_in(span); run += block.threads()) {
      constexpr uint32_t kGoldenRatio = 0x9e3779b9;
      // The + 1 keeps the first run out of the first vector, which may start before the row.
      const uint32_t hashed = (run + 1) * (run + 1) * kGoldenRatio >> (32 - size.stride_bits);
      const uint32_t position =
          (run << size.stride_bits) + hashed / kSampledRunKeys * kSampledRunKeys;
      __pipeline_memcpy_async(runs + run, span.origin + position, sizeof(Run));
    }
  }

  // Once the copy has arrived, and a barrier has followed.
  template <class Histogram>
  __device__ __forceinline__ Threshold threshold(const Row& row, Histogram histogram) const {
    const int count = runs_in(row.span), wanted = min(int{size.wanted}, count * kSampledRunKeys);
    const auto for_each_rank = [&](Run run, auto visit) {
#pragma unroll
      for (int i = 0; i < kSampledRunKeys; ++i) visit(row.order.rank(run.words, i));
    };

    const auto sweep = [&](auto count_rank) {
#pragma unroll 1
      for (int run = threadIdx.x; run < count; run += block.threads())
        for_each_rank(runs[run], count_rank);
    };

    // All warps agree on the best of 32 runs. One pass around that is usually enough.
    uint32_t best = Order::kWorst;
    for_each_rank(runs[lane_rank() * count / unsigned(kWarpSize)],
                  [&](uint32_t rank) { best = min(best, rank); });
    best = __reduce_min_sync(kAllLanes, best);
    const int most = size.wanted + (size.wanted - 1u) / tuning::sample::kSlackDivisor + 1;
    Alone alone;  // every block of a team has the whole sample
    const Bin bin = narrow<Order>(block, alone, histogram, guessed_bin<Order>(block, best), true,
                                  wanted, most, sweep);
    return {bin, most, Order::kWorst};
  }

 private:
  __device__ int runs_in(Span<Bits> span) const { return span.end >> size.stride_bits; }

  Block& block;
  const SampleSize size;
  Run* const runs;
};

}  // namespace fairlap::topk::native
