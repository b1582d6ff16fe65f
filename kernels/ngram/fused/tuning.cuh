// gpu_fused's tuning constants, chosen on an H100. None changes a result.
#pragma once

namespace fairlap::ngram::fused {

constexpr int kTokensPerLane = 8;  // 64 KB in flight on a multiprocessor
constexpr int kMinChunksPerBlock = 4;

// Rows that the budget may starve join a wave while it is shorter than this many chunks (2 MB),
// since a further wave costs more. The allowance grows, to keep waves few when such rows miss.
constexpr int kFirstAllowance = 1024;
constexpr int kAllowanceGrowth = 8;

// A run longer than this is worth a look at its rows' starts first.
constexpr int kProbedRunChunks = 64;

// 32 KB a block is what memory delivers while the plan is made, and again during the probe.
constexpr int kLinesPrefetchedInPlan = 256;
constexpr int kChunksPrefetchedInProbe = 16;

// Up to this many lanes offer their matches directly, and more are reduced first.
constexpr int kContendingOffers = 4;

constexpr int kCopiesInFlight = 12;  // draft tokens

}  // namespace fairlap::ngram::fused
