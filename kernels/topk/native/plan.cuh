// Which kernel a call gets, and with how many threads. The host knows the shape, but no lengths.
#pragma once

#include <algorithm>
#include <optional>

#include "../../common/partition.cuh"
#include "held_rows.cuh"
#include "small_k.cuh"

namespace fairlap::topk::native {

inline int floor_log2(unsigned value) {
  return cuda::std::bit_width(value) - 1;
}

struct Gpu : Partition {
  int shared_bytes;  // on each multiprocessor

  // The most that a SharedLayout may take. CUDA reserves 1 KiB per block, and 512 bytes are left
  // for static variables and their alignment.
  int shared_bytes_per_block(int blocks, bool in_cluster = false) const {
    return shared_bytes / blocks - 1536 - in_cluster * sizeof(TeamStorage);
  }
};

struct SmallKPlan {
  int threads, lanes_per_row;
};

struct HeldPlan {
  int threads, items;
  SharedLayout layout;
  HeldOptions options;
};

// For the kernels that take narrow rows. plan_streamed.cuh has the rest.
class Planner {
 public:
  Planner(const Problem& p, const Gpu& gpu)
      : p(p),
        gpu(gpu),
        key_bytes(p.key_type == Dtype::kFloat32 ? 4 : 2),
        width(p.lengths.limit),
        k(p.k.limit),
        slots(std::min(k, width)),
        rows_per_sm(divide_up(p.rows, gpu.multiprocessors)),
        has_starts(p.transform.starts.data || p.transform.value_starts.data),
        positions(width + (is_aligned() ? 0 : kVectorBytes / key_bytes - 1)) {}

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
    const bool takes_many =
        needs_many || (key_bytes == 2 && positions > kMaxNarrowKeysWithFewerItems);
    const int items = with_few <= max_with_few ? kFewItems : takes_many ? kManyItems : kHeldItems;
    const int threads = std::max(threads_for(items), rows_per_sm > 1 ? 0 : kMinThreadsAlone);

    const int counts =
        items == kFewItems ? kHeldCountsPerThread<kFewItems> : kHeldCountsPerThread<kHeldItems>;
    const int digit_bits =
        std::min(floor_log2(threads * counts),
                 rows_per_sm > 1 || key_bytes == 2 ? kDigitBits : kDigitBitsAlone);
    const SharedLayout layout = layout_of(digit_bits, threads * items * key_bytes, 0);
    if (layout.bytes > gpu.shared_bytes_per_block(1)) return {};
    const int speculative_warps =
        speculative_keys(tuning::kSpeculativeHeldBytes) / (items * kWarpSize);
    return HeldPlan{threads, items, layout, {speculative_warps, is_small_batch()}};
  }

 protected:
  // The next kernel may then start at once, and wait for this one. In a larger batch its blocks
  // would crowd onto the few SMs that have room.
  bool is_small_batch() const {
    return rows_per_sm == 1 && int64_t{p.rows} * width * key_bytes <= tuning::kMaxSmallBatchBytes;
  }

  // How many keys of each row may be read before its length is known.
  int speculative_keys(int bytes) const {
    const bool is_speculative = !has_starts && rows_per_sm <= tuning::kMaxSpeculativeRowsPerSm;
    return is_speculative ? bytes / key_bytes / p.rows : 0;
  }

  // A sort takes both the stages and the list for its buffers.
  SharedLayout layout_of(int digit_bits, int stage_bytes, int capacity) const {
    const int sorted = p.sorted ? slots : 0;
    const int mantissa_bits = p.key_type == Dtype::kFloat32   ? 23
                              : p.key_type == Dtype::kFloat16 ? 10
                                                              : 7;
    return {slots, digit_bits, mantissa_bits, std::max<int>(stage_bytes, sorted * sizeof(Entry)),
            std::max(capacity, sorted)};
  }

  const Problem& p;
  const Gpu& gpu;
  const int key_bytes, width, k, slots, rows_per_sm;
  const bool has_starts;
  const int positions;  // of a full row, from the start of the vector that it begins in

 private:
  bool is_aligned() const {
    return !has_starts && p.keys.stride % kVectorBytes == 0 &&
           reinterpret_cast<uintptr_t>(p.keys.data) % kVectorBytes == 0;
  }
};

}  // namespace fairlap::topk::native
