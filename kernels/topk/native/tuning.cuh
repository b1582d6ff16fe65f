// The native top-k's tuning constants, chosen on an H100. None changes a result.
#pragma once

namespace fairlap::topk::native {

// A team of threads holds a row in registers. select.cuh and tile.cuh refuse a shape they cannot
// run.
template <int Threads, int Items, int DigitBits, int ThreadsPerMultiprocessor>
struct Shape {
  static constexpr int kThreads = Threads;
  static constexpr int kItems = Items;  // a thread
  static constexpr int kDigitBits = DigitBits;
  static constexpr int kKeys = Threads * Items;
  static constexpr int kTeamsPerBlock = Threads == 32 ? 4 : 1;
  static constexpr int kBlocksPerMultiprocessor =
      ThreadsPerMultiprocessor / Threads / kTeamsPerBlock;
};

using Upto256 = Shape<32, 8, 8, 1536>;
using Upto1024 = Shape<128, 8, 10, 1536>;
using Upto2048 = Shape<256, 8, 11, 1536>;
using Upto4096 = Shape<256, 16, 11, 1280>;
using Upto8192 = Shape<512, 16, 11, 1024>;  // also filters the longer rows

// A row gets a larger team than it needs while there are at most this many rows a multiprocessor.
constexpr int kRowsForLargerTeam = 1;

// Lines of 128 bytes fetched, over the whole batch, while the lengths are on their way.
constexpr int kLinesPrefetchedBlind = 8192;
// Lines of its share of a long row that a thread fetches while the sample is judged.
constexpr int kLinesPrefetchedInSample = 1;

// A long row's sample is 2^9 runs of four keys. It doubles past kLengthForMoreSamples, and again
// until there is a run for every kMostKeysPerSampledRun keys.
constexpr int kLeastSampleBits = 9;
constexpr int kLengthForMoreSamples = 1 << 16;
constexpr int kMostKeysPerSampledRun = 256;
// The threshold lies this far past the sample's share of k: deviations, and then keys. There are
// only half as many deviations where the keys of a run are alike.
constexpr float kSampleDeviations = 7;
constexpr int kSampleMargin = 4;
// It aims to pass at least this many keys, which cost no more than fewer.
constexpr int kLeastCandidates = 1024;
// It may pass this many, or this share more than it aims to, to save a radix pass over the sample.
constexpr int kCheapCandidates = 2048;
constexpr float kSampleSlack = 0.125f;

// From SM90, a long row is split over up to this many blocks, while each has a multiprocessor.
constexpr int kMostBlocksPerRow = 8;
constexpr int kLeastKeysPerBlock = 8192;
// Larger clusters than this do not pack the GPU, and would double up beyond this share of it.
constexpr int kPackingBlocksPerRow = 2;
constexpr int kClusteredPercent = 80;

constexpr int kStoresInFlight = 4;

}  // namespace fairlap::topk::native
