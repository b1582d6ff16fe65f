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

struct SampleOptions {
  int stride_bits;
  int wanted, most;  // the threshold's place in the sample, and the latest that it may be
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
  __device__ Sample(Block& block, const SampleOptions& options)
      : block(block), options(options), runs(reinterpret_cast<Run*>(block.entries())) {}

  __device__ __forceinline__ void copy(Span<Bits> span) const {
#pragma unroll 1
    for (uint32_t run = threadIdx.x; run < runs_in(span); run += blockDim.x) {
      constexpr uint32_t kGoldenRatio = 0x9e3779b9;
      // The + 1 keeps the first run out of the first vector, which may start before the row.
      const uint32_t hashed = (run + 1) * (run + 1) * kGoldenRatio >> (32 - options.stride_bits);
      const uint32_t position = (run << options.stride_bits) + (hashed & -kSampledRunKeys);
      __pipeline_memcpy_async(runs + run, span.origin + position, sizeof(Run));
    }
  }

  // Once the copy has arrived, and a barrier has followed.
  template <class Histogram>
  __device__ __forceinline__ Threshold threshold(const Row& row, Histogram histogram) const {
    const int count = runs_in(row.span), wanted = min(options.wanted, count * kSampledRunKeys);
    const auto for_each_rank = [&](Run run, auto visit) {
#pragma unroll
      for (int i = 0; i < kSampledRunKeys; ++i) visit(row.order.rank(run.words, i));
    };

    const auto sweep = [&](auto count_rank) {
#pragma unroll 1
      for (int run = threadIdx.x; run < count; run += blockDim.x)
        for_each_rank(runs[run], count_rank);
      __syncthreads();
    };

    // The threshold is usually near the best of 32 runs, on which all warps agree. One pass over
    // the ranks around that is then enough. The ranks outside count in its first digit or its last.
    uint32_t best = Order::kWorst;
    for_each_rank(runs[lane_rank() * count / unsigned(kWarpSize)],
                  [&](uint32_t rank) { best = min(best, rank); });
    best = __reduce_min_sync(kAllLanes, best);
    constexpr int kBits = tuning::sample::kGuessBits<Order::kBits>;
    constexpr uint32_t kSize = 1u << kBits;
    const Bin guess{min(max(best, kSize / 2) - kSize / 2, Order::kWorst - (kSize - 1)), kBits};
    Bin bin = radix_pass(block, histogram, guess, wanted, [&](auto count_rank) {
      sweep([&](uint32_t rank) { count_rank(min(max(rank, guess.low), guess.high())); });
    });
    const bool is_outside = bin.low == guess.low || bin.high() == guess.high();
    if (__builtin_expect(is_outside || !is_narrow(bin, options.most), 0)) {
      bin = narrow(block, histogram, is_outside ? Bin{0, Order::kBits} : bin, wanted, options.most,
                   sweep);
    }
    return {bin, options.most, Order::kWorst};
  }

 private:
  __device__ int runs_in(Span<Bits> span) const { return span.end >> options.stride_bits; }

  Block& block;
  const SampleOptions& options;
  Run* const runs;
};

}  // namespace fairlap::topk::native
