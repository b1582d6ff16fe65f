// gpu_fused's tuning constants, chosen on an H100. None changes a result.
#pragma once

namespace fairlap::ngram::fused {

constexpr int kBytesPerLane = 64;  // 64 KB in flight on a multiprocessor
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

// prompt_lookup gives each row a block within these limits. Past the first, one long row would hold
// up a batch of short ones. Past the second, short rows would queue for warps that they do not use.
// Past the third, sharing a few rows among all multiprocessors repays the exchange.
constexpr int kMostChunksPerRowWarp = 5;
constexpr int kMostWarpsPerQueuedRow = 8;
constexpr int kMostChunksPerLoneRow = 48;

}  // namespace fairlap::ngram::fused
