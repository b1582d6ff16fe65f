// A sample of a long row, and where in it to set the threshold.
#pragma once

#include <cuda/std/bit>

#include "tile.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

// The threshold's place in the sample, and how much further it may fall to save a pass.
struct Aim {
  int wanted, slack;
};

// One run from each of equal stretches, at a hashed offset so that no period lines up with it.
template <class Shape>
class Sample {
 public:
  __device__ explicit Sample(int length)
      : length(length),
        run_bits(max(kLeastSampleBits + (length > kLengthForMoreSamples),
                     cuda::std::bit_width((length - 1u) / kMostKeysPerSampledRun))) {}

  // A sample of several tiles is folded into one, which keeps the best key of each position. Only
  // its best hundred or so matter, and those seldom share a position.
  template <class Row>
  __device__ __forceinline__ void load(Tile<Shape>& tile, const Row& row) const {
    load_from(0, tile, row);
#pragma unroll 1
    for (int first = Shape::kKeys; __builtin_expect(first < size(), 0); first += Shape::kKeys) {
      Tile<Shape> next;
      load_from(first, next, row);
      next.for_each([&](int item, uint32_t key) {
        if (row.order.rank(key) < row.order.rank(tile.items[item])) tile.items[item] = key;
      });
    }
  }

  __device__ Aim aim(int k) const {
    const float rate = __fdividef(size(), length), share = k * rate, full = Shape::kKeys * rate;
    // In a very long row the margin would overflow the list, so it settles for as many deviations
    // from that as from k.
    const float midway = (share + full) / 4 + share * rsqrtf(k * (1.0f / Shape::kKeys)) / 2;
    const float safe = share + kSampleDeviations * share * rsqrtf(share) + kSampleMargin;
    const float wanted = fminf(fmaxf(safe, kLeastCandidates * rate), midway);
    const float slack = fmaxf(wanted * kSampleSlack, kCheapCandidates * rate - wanted);
    return {static_cast<int>(wanted), static_cast<int>(slack)};
  }

 private:
  int length, run_bits;

  __device__ int size() const { return kRun << run_bits; }

  __device__ int start_of(unsigned run) const {
    constexpr unsigned kGoldenRatio = 0x9e3779b9;
    const unsigned runs_in_row = length / kRun;
    return ((uint64_t{run} * runs_in_row >> run_bits) +
            __umulhi(run * run * kGoldenRatio, runs_in_row >> run_bits)) *
           kRun;
  }

  template <class Row>
  __device__ __forceinline__ void load_from(int first, Tile<Shape>& tile, const Row& row) const {
    tile.load(size() - first, row.is_aligned(), row.worst_key(), [&](int run) {
      return row.keys + start_of(first / kRun + run * Shape::kThreads + threadIdx.x);
    });
  }
};

}  // namespace fairlap::topk::native
