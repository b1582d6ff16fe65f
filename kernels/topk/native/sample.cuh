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
  static_assert(kRun << kLeastSampleBits <= Shape::kKeys / 2 && kMostKeysPerSampledRun >= 4 * kRun,
                "a sample of more than half the row might not hold the keys that it aims for");

 public:
  __device__ explicit Sample(int length)
      : length(length),
        run_bits(max(kLeastSampleBits + (length > kLengthForMoreSamples),
                     cuda::std::bit_width((length - 1u) / kMostKeysPerSampledRun))) {}

  // A sample of several tiles is folded into one, which keeps the best key of each position. Only
  // its best hundred or so matter, and those seldom share a position.
  template <class Row>
  __device__ __forceinline__ void load(Tile<Shape>& tile, const Row& row) const {
    load_tile(0, tile, row);
#pragma unroll 1
    for (int number = 1; __builtin_expect(number * Shape::kKeys < size(), 0); ++number) {
      Tile<Shape> next;
      load_tile(number, next, row);
      next.for_each([&](int item, uint32_t key) {
        if (row.order.rank(key) < row.order.rank(tile.items[item])) tile.items[item] = key;
      });
    }
  }

  __device__ Aim aim(int k) const {
    const float rate = __fdividef(size(), length), share = k * rate;
    const float safe = share + kSampleDeviations * share * rsqrtf(share) + kSampleMargin;
    const float wanted = fmaxf(safe, kLeastCandidates * rate);
    const float slack = fmaxf(wanted * kSampleSlack, kCheapCandidates * rate - wanted);
    return {static_cast<int>(wanted), static_cast<int>(slack)};
  }

 private:
  static constexpr unsigned kGoldenRatio = 0x9e3779b9;

  int length, run_bits;

  __device__ int size() const { return kRun << run_bits; }

  __device__ int start_of(unsigned run) const {
    const unsigned runs_in_row = length / kRun;
    return ((uint64_t{run} * runs_in_row >> run_bits) +
            __umulhi(run * run * kGoldenRatio, runs_in_row >> run_bits)) *
           kRun;
  }

  // Each tile is turned further than the last, or a periodic row's best keys would fold together.
  template <class Row>
  __device__ __forceinline__ void load_tile(int number, Tile<Shape>& tile, const Row& row) const {
    constexpr unsigned kRuns = Shape::kKeys / kRun, kTurn = kGoldenRatio / (UINT32_MAX / kRuns) | 1;
    tile.load(size(), row.is_aligned(), row.worst_key(), [&](int run) {
      const unsigned turned = (run * Shape::kThreads + threadIdx.x + number * kTurn) % kRuns;
      return row.keys + start_of(number * kRuns + turned);
    });
  }
};

}  // namespace fairlap::topk::native
