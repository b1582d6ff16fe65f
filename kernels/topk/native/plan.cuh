// Which kernel a call gets, and with how many threads. The host knows the shape, but no lengths.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "held_rows.cuh"
#include "small_k.cuh"
#include "streamed_rows.cuh"

namespace fairlap::topk::native {

struct Gpu {
  int multiprocessors;
  int shared_bytes;  // on each of them
  // By size, how many clusters run at once if each block has a multiprocessor to itself.
  int resident_clusters[kMaxClusterBlocks + 1];

  // The most that a SharedLayout may take. CUDA reserves 1 KiB per block, and RowCluster has some.
  int shared_bytes_per_block(int blocks) const { return shared_bytes / blocks - 1536; }
};

struct SmallKPlan {
  int threads, lanes_per_row;
};

struct HeldPlan {
  int threads, items, speculative_warps;
  SharedLayout layout;
};

struct StreamedPlan {
  int threads, blocks_per_row;
  SharedLayout layout;
  StreamedOptions options;
};

template <class Bits>
class Planner {
 public:
  Planner(const Problem& p, const Gpu& gpu)
      : p(p),
        gpu(gpu),
        width(p.lengths.limit),
        k(p.k.limit),
        slots(std::min(k, width)),
        rows_per_sm(divide_up(p.rows, gpu.multiprocessors)),
        has_starts(p.transform.starts.data || p.transform.value_starts.data) {}

  std::optional<SmallKPlan> small_k() const {
    using namespace tuning::small_k;
    const int max_width = std::clamp<int64_t>(int64_t{2} * p.rows, kWidthAtAnyRows, kMaxWidth);
    if (k > kMaxSmallK || width > max_width) return {};
    const bool uses_half_warps =
        k <= kMaxHalfWarpK && width <= kMaxHalfWarpWidth && rows_per_sm > kRowsPerSmForHalfWarps;
    return SmallKPlan{std::min(rows_per_sm, kThreads / kWarpSize) * kWarpSize,
                      uses_half_warps ? kWarpSize / 2 : kWarpSize};
  }

  std::optional<HeldPlan> held() const {
    using namespace tuning::held;
    const bool is_aligned = !has_starts && p.keys.stride % kVectorBytes == 0 &&
                            reinterpret_cast<uintptr_t>(p.keys.data) % kVectorBytes == 0;
    const int positions = width + (is_aligned ? 0 : kVectorBytes / sizeof(Bits) - 1);
    const bool needs_many = rows_per_sm > 1 && positions > kMaxThreadsWhenSharing * kHeldItems;
    if (positions > kMaxThreads * kHeldItems || (needs_many && width > k * kMaxKeysPerSlot))
      return {};

    // A block also writes k slots, however narrow the row.
    const auto threads_for = [&](int items) {
      return round_up(divide_up(std::max(positions, k), items), kWarpSize);
    };
    const int with_few = threads_for(kFewItems);
    const int max_with_few =
        std::clamp(kThreadsPerSmWithFewItems / rows_per_sm, kWarpSize, kMaxThreadsWithFewItems);
    const int items = with_few <= max_with_few ? kFewItems : needs_many ? kManyItems : kHeldItems;
    const int threads = std::max(threads_for(items), rows_per_sm > 1 ? 0 : kMinThreadsAlone);

    const int counts =
        items == kFewItems ? kHeldCountsPerThread<kFewItems> : kHeldCountsPerThread<kHeldItems>;
    const int digit_bits =
        std::min(floor_log2(threads * counts),
                 rows_per_sm > 1 || sizeof(Bits) == 2 ? kDigitBits : kDigitBitsAlone);
    const SharedLayout layout = layout_of(digit_bits, threads * items * sizeof(Bits), 0);
    if (layout.bytes > gpu.shared_bytes_per_block(1)) return {};
    return HeldPlan{threads, items,
                    speculative_keys(tuning::kSpeculativeHeldBytes) / (items * kWarpSize), layout};
  }

  StreamedPlan streamed() const {
    using namespace tuning::streamed;
    int blocks_per_row = std::clamp(width / kMinKeysPerBlock, 1, kMaxClusterBlocks);
    while (blocks_per_row > 1 && gpu.resident_clusters[blocks_per_row] < p.rows) --blocks_per_row;

    const int* max_threads =
        width / blocks_per_row > kLongShareKeys ? kThreadsForLongShares : kThreads;

    // If the blocks do not fit an SM together, try a denser sample, which lets fewer keys through.
    for (int blocks_per_sm = std::min(rows_per_sm, kMaxBlocksPerSm);; --blocks_per_sm) {
      const int min_bits = std::max(sample_stride_bits() - 2, tuning::sample::kMinStrideBits);
      for (int stride_bits = sample_stride_bits(); stride_bits >= min_bits; --stride_bits) {
        const int needed = capacity_for(stride_bits);
        for (int threads = max_threads[blocks_per_sm]; threads >= kMinStreamedThreads;
             threads -= kWarpSize) {
          if (capacity_with(threads, blocks_per_sm) < needed) continue;
          if (has_a_small_last_wave(blocks_per_sm)) blocks_per_row = kBlocksPerLastWaveRow;
          return streamed_with(threads, blocks_per_row, blocks_per_sm, stride_bits);
        }
      }
      if (blocks_per_sm == 1) return last_resort(blocks_per_row);
    }
  }

 private:
  // A few long rows that wait for an SM would finish alone. Clusters share out that last wave.
  bool has_a_small_last_wave(int blocks_per_sm) const {
    using namespace tuning::streamed;
    const int waiting = p.rows - blocks_per_sm * gpu.multiprocessors;
    return 0 < waiting && waiting <= gpu.multiprocessors / kSmsPerLastWaveRow &&
           width * sizeof(Bits) >= kMinLastWaveRowBytes &&
           gpu.resident_clusters[kBlocksPerLastWaveRow] > 0;
  }

  // With little shared memory and a large k, the list is short. The densest sample that it holds
  // sends the fewest rows to the fallback.
  StreamedPlan last_resort(int blocks_per_row) const {
    const int list_bytes = capacity_with(kMinStreamedThreads, 1) * sizeof(Entry);
    int stride_bits = tuning::sample::kMinStrideBits;
    while (sample_bytes(stride_bits) > list_bytes) ++stride_bits;
    return streamed_with(kMinStreamedThreads, blocks_per_row, 1, stride_bits);
  }

  StreamedPlan streamed_with(int threads, int blocks_per_row, int blocks_per_sm,
                             int stride_bits) const {
    // Shared memory that is left over would be L1, which the copies need while in flight.
    const int capacity =
        std::min(capacity_with(threads, blocks_per_sm), capacity_for(stride_bits) * 5 / 4);
    const int aim = std::min(expected_candidates(stride_bits), capacity * 7 / 8);
    const int wanted = divide_up(aim * kSampledRunKeys, 1 << stride_bits);
    const SampleOptions sample{stride_bits, wanted,
                               wanted + divide_up(wanted, tuning::sample::kSlackDivisor)};
    const int speculative_bytes =
        std::min(speculative_keys(tuning::kSpeculativeStreamedBytes), width) * sizeof(Bits);
    const StreamedOptions options{sample, speculative_bytes / kLineBytes,
                                  reciprocal_of(blocks_per_row)};
    return {threads, blocks_per_row, streamed_layout(threads, capacity), options};
  }

  static int floor_log2(unsigned value) { return cuda::std::bit_width(value) - 1; }

  // How many keys of each row may be read before its length is known.
  int speculative_keys(int bytes) const {
    const bool is_speculative = !has_starts && rows_per_sm <= tuning::kMaxSpeculativeRowsPerSm;
    return is_speculative ? bytes / sizeof(Bits) / p.rows : 0;
  }

  // A sort takes both the stages and the list for its buffers.
  SharedLayout layout_of(int digit_bits, int stage_bytes, int capacity) const {
    const int sorted = p.sorted ? slots : 0;
    return {slots, digit_bits, std::max<int>(stage_bytes, sorted * sizeof(Entry)),
            std::max(capacity, sorted)};
  }

  SharedLayout streamed_layout(int threads, int capacity) const {
    return layout_of(tuning::streamed::kDigitBits, threads * kStages * kStageBytesPerThread,
                     capacity);
  }

  // The longest list that fits shared memory, and the threads' registers.
  int capacity_with(int threads, int blocks_per_sm) const {
    const int bytes =
        gpu.shared_bytes_per_block(blocks_per_sm) - streamed_layout(threads, 0).entries_offset;
    return std::min(bytes / int(sizeof(Entry)), threads * kMaxCandidateItems);
  }

  int sample_stride_bits() const {
    using namespace tuning::sample;
    const int64_t bytes = int64_t{p.rows} * width * sizeof(Bits);
    const int for_width = std::min(floor_log2(width) - kRunBits, floor_log2(width) / 2);
    const int least = kMinStrideBits + (bytes >= kLargeBytes);
    return std::min(std::max(for_width, least) + (bytes >= kHugeBytes), kMaxStrideBits);
  }

  int sample_bytes(int stride_bits) const {
    return ((width >> stride_bits) + 1) * kSampledRunKeys * sizeof(Bits);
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

  const Problem& p;
  const Gpu& gpu;
  const int width, k, slots, rows_per_sm;
  const bool has_starts;
};

}  // namespace fairlap::topk::native
