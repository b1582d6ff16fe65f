// gpu_fused's tuning constants, chosen on an H100. None changes a result.
#pragma once

namespace fairlap::ngram::fused {

constexpr int kBytesPerLane = 64;  // 64 KB in flight on a multiprocessor
constexpr int kMinChunksPerBlock = 4;

// Also search rows that may get no budget, until the pass holds this many chunks (2 MB), because
// another pass would cost more. Each later pass may hold more, so that there are few of them.
constexpr int kFirstPassChunks = 1024;
constexpr int kPassGrowth = 8;

// A block with more chunks than this first looks at the start of each of its rows.
constexpr int kProbedShareChunks = 64;

// 32 KB per block is what memory delivers while the plan is made, and again during the probe.
constexpr int kLinesPrefetchedInPlan = 256;
constexpr int kChunksPrefetchedInProbe = 16;

// Up to this many lanes offer their matches directly, and more are reduced first.
constexpr int kContendingOffers = 4;

constexpr int kCopiesInFlight = 12;  // draft tokens

// prompt_lookup gives each row a block within these limits. Past the first, one long row would hold
// up a batch of short ones. Past the second, short rows would queue for warps that they do not use.
// Past the third, sharing a few rows among all multiprocessors repays the exchange.
constexpr int kMaxChunksPerRowWarp = 5;
constexpr int kMaxWarpsPerQueuedRow = 8;
constexpr int kMaxChunksPerLoneRow = 48;
// A row of this many chunks gets a cluster, if each warp of that then has one chunk at most.
constexpr int kMinChunksPerCluster = 12;

// Of the corpus, and of the rows' patterns, what a lane loads before it uses any.
constexpr int kCorpusTokensPerLane = 8;
constexpr int kPatternsInFlight = 8;

// With no more lanes than this undecided, walking their places is cheaper than filtering on.
constexpr int kOpenLanesWalked = 4;

}  // namespace fairlap::ngram::fused
