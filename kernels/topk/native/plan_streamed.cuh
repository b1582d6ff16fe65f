// The launch for a wide batch: its clusters, threads, sample and list of candidates.
#pragma once

#include <cmath>

#include "plan.cuh"
#include "streamed_rows.cuh"

namespace fairlap::topk::native {

struct StreamedPlan {
  int threads, cluster_blocks, step_bytes;
  SharedLayout layout;
  StreamedOptions options;
};

class StreamedPlanner : public Planner {
 public:
  using Planner::Planner;

  StreamedPlan streamed() const {
    using namespace tuning::streamed;
    const int blocks = gpu.largest_cluster(p.rows, width / kMinWidthPerBlock);
    const int wide_step_bytes = kWideStepItems * key_bytes;
    const Blocks dealt = with_clusters_shared({blocks, blocks});
    if (dealt.per_cluster > 1 && wide_step_bytes > kStepBytes && width <= kMaxWidthForWideSteps &&
        threads_to_hold(dealt) > max_holding_threads()) {
      Blocks wide = dealt;
      wide.step_bytes = wide_step_bytes;
      if (const auto plan = fit(wide)) return *plan;
    }
    for (int per_sm = std::min(rows_per_sm, kMaxBlocksPerSm); per_sm > 0; --per_sm) {
      Blocks tried = dealt;
      tried.per_sm = per_sm;
      tried.threads = (width / blocks > kLongShareKeys ? kThreadsForLongShares : kThreads)[per_sm];
      if (has_a_small_last_wave(per_sm)) tried.per_cluster = tried.per_row = kBlocksPerLastWaveRow;
      if (const auto plan = fit(tried)) return *plan;
    }
    return last_resort(dealt);
  }

 private:
  struct Blocks {
    int per_cluster;
    int per_row;  // at least, if all rows are full
    int per_sm = 1, rows_per_cluster = 1;
    int step_bytes = tuning::streamed::kStepBytes;
    int threads = tuning::streamed::kThreads[1];  // that stream
  };

  // A transform's batch may have one long context among short ones, which needs more than an equal
  // part of the blocks. Other rows, such as logits, are as a rule equally long.
  Blocks with_clusters_shared(Blocks blocks) const {
    using namespace tuning::streamed;
    const int clusters = gpu.resident_clusters[kMaxClusterBlocks];
    const bool is_transform = !p.keys_out.data;
    if (!is_transform || !clusters || width / blocks.per_row < kMinKeysToShareClusters)
      return blocks;
    const int rows = divide_up(p.rows, clusters), for_lone_row = kMaxClusterBlocks - (rows - 1);
    if (for_lone_row <= kMinGainFromSharing * blocks.per_row) return blocks;
    blocks.per_cluster = kMaxClusterBlocks;
    blocks.per_row = kMaxClusterBlocks / rows;
    blocks.rows_per_cluster = rows;
    return blocks;
  }

  // A few long rows that wait for an SM would finish alone. Clusters share out that last wave.
  bool has_a_small_last_wave(int blocks_per_sm) const {
    using namespace tuning::streamed;
    const int waiting = p.rows - blocks_per_sm * gpu.multiprocessors;
    return 0 < waiting && waiting <= gpu.multiprocessors / kSmsPerLastWaveRow &&
           width * key_bytes >= kMinLastWaveRowBytes &&
           gpu.resident_clusters[kBlocksPerLastWaveRow] > 0;
  }

  // If the list does not fit, this tries fewer threads. Then it tries a denser sample, which lets
  // fewer keys through.
  std::optional<StreamedPlan> fit(Blocks most) const {
    const int max_bits = sample_stride_bits(width);
    const int min_bits = std::max(max_bits - 2, tuning::sample::kMinStrideBits);
    for (int stride_bits = max_bits; stride_bits >= min_bits; --stride_bits) {
      const int needed = capacity_for(stride_bits);
      for (Blocks blocks = most; blocks.threads >= kMinTeamThreads; blocks.threads -= kWarpSize) {
        if (capacity_with(blocks) >= needed) return plan_with(blocks, stride_bits);
      }
    }
    return {};
  }

  // With little shared memory and a large k, the list is short. The densest sample that it holds
  // sends the fewest rows to the fallback.
  StreamedPlan last_resort(Blocks blocks) const {
    blocks.threads = kMinTeamThreads;
    const int list_bytes = capacity_with(blocks) * sizeof(Entry);
    int stride_bits = tuning::sample::kMinStrideBits;
    while (sample_bytes(stride_bits) > list_bytes) ++stride_bits;
    return plan_with(blocks, stride_bits);
  }

  StreamedPlan plan_with(Blocks blocks, int stride_bits) const {
    // Shared memory that is left over would be L1, which the copies need while in flight.
    const int capacity = std::min(capacity_with(blocks), capacity_for(stride_bits) * 5 / 4);
    SampleOptions sample;
    for (int i = 0; i <= SampleOptions::kHalvings; ++i) {
      // No row has more runs than a full one, for which the list has room.
      const int bits = std::clamp(sample_stride_bits(width >> i), stride_bits - i, stride_bits);
      const int aim = std::min(expected_candidates(bits), capacity * 7 / 8);
      sample.by_halvings[i] = {uint16_t(bits),
                               uint16_t(divide_up(aim * kSampledRunKeys, 1 << bits))};
    }

    const int warps_for_list = divide_up(capacity, kMaxCandidateItems * kWarpSize);
    const int threads = std::max(threads_to_launch(blocks), warps_for_list * kWarpSize);
    const int long_warps = std::min(blocks.threads, threads) / kWarpSize;
    const int short_warps =
        std::min(long_warps, std::max(tuning::streamed::kThreads[1] / kWarpSize, warps_for_list));

    const int speculative = std::min(speculative_keys(tuning::kSpeculativeStreamedBytes), width);
    AllotmentOptions allotment;
    allotment.rows_per_cluster = blocks.rows_per_cluster;
    allotment.max_keys_alone = std::min(tuning::team::kMaxKeysAlone, threads * kHeldItems);
    allotment.speculative_lines =
        blocks.rows_per_cluster > 1 ? 0 : speculative * key_bytes / kLineBytes;
    const StreamedOptions options{sample, allotment, uint8_t(short_warps), uint8_t(long_warps),
                                  is_small_batch()};
    return {threads, blocks.per_cluster, blocks.step_bytes, layout_with(blocks, capacity), options};
  }

  int threads_to_hold(Blocks blocks) const {
    const int share = divide_up(positions, blocks.per_row);
    return std::max(divide_up(share, kHeldItems * kWarpSize) * kWarpSize, kMinTeamThreads);
  }

  int max_holding_threads() const {
    return key_bytes == 4 ? tuning::streamed::kMaxThreadsFor32Bits : kMaxThreads;
  }

  // A cluster's block with an SM to itself gets more threads than stream, if they may hold its
  // share.
  int threads_to_launch(Blocks blocks) const {
    const int most =
        std::min(max_holding_threads(), stage_bytes(blocks) / (kHeldItems * key_bytes));
    const bool may_hold = threads_to_hold(blocks) <= most || p.lengths.per_row.data;
    return blocks.per_cluster > 1 && blocks.per_sm == 1 && may_hold
               ? std::min(threads_to_hold(blocks), most)
               : blocks.threads;
  }

  static int stage_bytes(Blocks blocks) { return blocks.threads * kStages * blocks.step_bytes; }

  SharedLayout layout_with(Blocks blocks, int capacity) const {
    return layout_of(tuning::streamed::kDigitBits, stage_bytes(blocks), capacity);
  }

  // The longest list that fits shared memory, and the threads' registers.
  int capacity_with(Blocks blocks) const {
    const int bytes = gpu.shared_bytes_per_block(blocks.per_sm, blocks.per_cluster > 1) -
                      layout_with(blocks, 0).entries_offset;
    return std::min(bytes / int(sizeof(Entry)), blocks.threads * kMaxCandidateItems);
  }

  int sample_stride_bits(int length) const {
    using namespace tuning::sample;
    const int64_t bytes = int64_t{p.rows} * length * key_bytes;
    const int for_length = std::min(floor_log2(length) - kRunBits, floor_log2(length) / 2);
    const int least = kMinStrideBits + (bytes >= kLargeBytes);
    return std::min(std::max(for_length, least) + (bytes >= kHugeBytes), kMaxStrideBits);
  }

  int sample_bytes(int stride_bits) const {
    return ((width >> stride_bits) + 1) * kSampledRunKeys * key_bytes;
  }

  // They assume the worst, that the keys of a run are alike. Independent keys get twice as many.
  float deviations() const {
    using namespace tuning::sample;
    return std::min(kMinDeviations + kDeviationsPerDoubling * floor_log2(p.rows), kMaxDeviations);
  }

  int expected_candidates(int stride_bits) const {
    using namespace tuning::sample;
    const float stride = 1 << stride_bits;
    return k + deviations() * std::sqrt(k * stride) + kExtraStrides * stride;
  }

  // The list also holds the sample, the fallback's histogram, or k entries and k tied columns.
  int capacity_for(int stride_bits) const {
    const int expected = expected_candidates(stride_bits);
    // If rows queue for the SMs, one that overflows hardly delays the others.
    const bool rows_queue = rows_per_sm > tuning::streamed::kMaxBlocksPerSm;
    const float margin = rows_queue ? tuning::sample::kMinDeviations : deviations();
    const int spare = (margin + tuning::sample::kSkewDeviations) *
                      std::sqrt(float(expected) * (1 << stride_bits));
    const int other_bytes =
        std::max<int>({sample_bytes(stride_bits), histogram_bytes(kFallbackDigitBits),
                       int(k * (sizeof(Entry) + sizeof(int)))});
    return std::max(expected + spare, divide_up(other_bytes, sizeof(Entry)));
  }
};

}  // namespace fairlap::topk::native
