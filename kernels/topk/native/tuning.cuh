// The native top-k's tuning constants, chosen on an H100. They only affect the time, within the
// limits that static_asserts check.
#pragma once

namespace fairlap::topk::native::tuning {

// Reading a row's length takes 0.7 us, so this much of a batch is read without waiting for it.
constexpr int kSpeculativeHeldBytes = 2 << 20, kSpeculativeStreamedBytes = 1 << 20;
constexpr int kMaxSpeculativeRowsPerSm = 2;
constexpr int kMaxSmallBatchBytes = 16 << 20;

constexpr int kStoresInFlight = 4;
// A loop's turn for one chosen item costs as much as this many predicated stores.
constexpr int kItemsPerLookup = 4;

namespace small_k {
constexpr int kMaxSmallK = 20;
// Wider rows also need half as many rows as keys, or the GPU has too few warps.
constexpr int kWidthAtAnyRows = 512, kMaxWidth = 4096;
// Two rows share a warp if k and the width are at most these, and an SM has more rows than this.
constexpr int kMaxHalfWarpK = 8, kMaxHalfWarpWidth = 512, kRowsPerSmForHalfWarps = 8;
static_assert(kMaxSmallK < 32 && kMaxHalfWarpK < 16, "a row's lanes must hold k keys and one more");
constexpr int kThreads = 128;
template <int kItems>
constexpr int kBlocksPerSm = kItems <= 4    ? 12
                             : kItems <= 8  ? 10
                             : kItems <= 24 ? 8
                                            : 7;
}  // namespace small_k

namespace held {
template <int kItems>
constexpr int kRegisters = kItems > 16 ? 64 : 40;
// If an SM has several rows, it must hold at least two blocks.
constexpr int kMaxThreadsWhenSharing = 768;
// Wider rows then take more items per thread, if k is too large a part of them to gain by a sample.
constexpr int kManyItems = 32, kMaxKeysPerSlot = 16;
// So do rows of more 16-bit keys than this, since fewer warps are quicker to start and to meet.
constexpr int kMaxNarrowKeysWithFewerItems = 6144;
// Threads take fewer items, which is quicker, while that needs at most this many per SM.
constexpr int kFewItems = 8, kThreadsPerSmWithFewItems = 1024, kMaxThreadsWithFewItems = 512;
constexpr int kMinThreadsAlone = 64;
// Wider digits make a third pass rarer. That matters if the call waits for its slowest row.
constexpr int kDigitBits = 10, kDigitBitsAlone = 11;
}  // namespace held

namespace streamed {
// A larger share of 32-bit keys is quicker to stream than to hold. So their clusters have fewer
// threads, and each of those may have more registers.
constexpr int kMaxThreadsFor32Bits = 768;
template <class Bits, bool kIsCluster>
constexpr int kRegisters = kIsCluster && sizeof(Bits) == 4 ? 80 : 64;
static_assert(kMaxThreadsFor32Bits * kRegisters<float, true> <= 65536);
// Fewer than three leave memory idle while they start and finish their rows.
constexpr int kMaxBlocksPerSm = 3;
// By the number of blocks on an SM. A share is long if it has more than kLongShareKeys.
constexpr int kThreads[] = {0, 512, 512, 256};
constexpr int kThreadsForLongShares[] = {0, 768, 320, 256}, kLongShareKeys = 32768;
static_assert(sizeof kThreads == (kMaxBlocksPerSm + 1) * sizeof(int) &&
              sizeof kThreads == sizeof kThreadsForLongShares);
static_assert(kThreadsForLongShares[1] * 32 < 1 << 15, "`choose` counts a block's ties in 15 bits");
constexpr int kDigitBits = 10;
// What a thread streams at each step. A cluster has few SMs, so each needs more bytes in flight.
constexpr int kStepBytes = 64, kWideStepItems = 32;
// Wide steps slow the fallback by a tenth, which on the widest rows is 10 us.
constexpr int kMaxWidthForWideSteps = 1 << 20;
constexpr int kMinWidthPerBlock = 4096;  // of a cluster
// Rows share a cluster if a block would else have this many keys, and a lone long row then gets
// over this many times the blocks. Rows of equal length lose by it, since blocks cannot be split.
constexpr int kMinKeysToShareClusters = 65536, kMinGainFromSharing = 3;
constexpr int kBlocksPerLastWaveRow = 4, kSmsPerLastWaveRow = 3, kMinLastWaveRowBytes = 512 << 10;
}  // namespace streamed

namespace sample {
// A row has about 2^9 runs, or the square root of its width if that is more.
constexpr int kRunBits = 9, kMinStrideBits = 6, kMaxStrideBits = 10;
// Each run costs DRAM a 64-byte burst, so strides grow at these sizes of batch.
constexpr int kLargeBytes = 12 << 20, kHugeBytes = 96 << 20;
// The threshold lies some standard deviations past k, and then some strides. One failed row delays
// them all, so the deviations grow with the log of the rows.
constexpr float kMinDeviations = 2.5f, kDeviationsPerDoubling = 0.2f, kMaxDeviations = 3.5f;
constexpr float kExtraStrides = 1.5f;
// The list has room for as many deviations again, and a little more, since the count is skewed.
constexpr float kSkewDeviations = 0.25f;
// An eighth more keys may pass, if that saves a radix pass over the sample.
constexpr int kSlackDivisor = 8;
}  // namespace sample

namespace guess {
constexpr int kOctaveBits = 3;  // its pass covers eight octaves
constexpr int kMinKeysPerSlot = 3;
}  // namespace guess

namespace team {
// Messages take time, so a short row gets one block.
constexpr int kMaxKeysAlone = 6144, kMinKeysPerBlock = 2048;
constexpr int kMaxSparseKeys = 512;  // in the bin of a sparse pass
}  // namespace team

namespace sort {
constexpr int kMaxEntriesPerBucket = 256;
// Buckets cover 2^3 octaves from each end of the selection. What lies between shares one.
constexpr int kOctaveBits = 3;
}  // namespace sort

}  // namespace fairlap::topk::native::tuning
