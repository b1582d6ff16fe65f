// The kernel for a small k, as in expert routing. A row gets a warp, or half of one, and there is
// no radix selection.
//
// Each lane finds its best key. At least k keys are as good as the kth best of those, and seldom
// many more. They go to a shortlist with a slot per lane, where each counts how many beat it.
#pragma once

#include "../../common/launch.cuh"
#include "row.cuh"

namespace fairlap::topk::native {

// The lanes that share a row. The whole warp makes these calls together.
template <int kLanes>
struct RowGroup {
  static_assert(kLanes == kWarpSize || kLanes == kWarpSize / 2);

  __device__ static int lane() { return threadIdx.x % kLanes; }
  __device__ static int first_lane() { return lane_rank() & -kLanes; }
  __device__ static uint32_t own_part(uint32_t ballot) {
    return ballot >> first_lane() & UINT32_MAX >> (kWarpSize - kLanes);
  }

  // The kth least of the lanes' values.
  __device__ static uint32_t kth_least(uint32_t value, int k, uint32_t (&shared)[kLanes]) {
    if constexpr (kLanes == kWarpSize) {
      uint32_t rest = value;
      int rounds = k;
      const auto remove_least = [&] {
        if (rest == __reduce_min_sync(kAllLanes, rest)) rest = UINT32_MAX;
      };
#pragma unroll 1
      for (; rounds > 4; rounds -= 4)
        remove_least(), remove_least(), remove_least(), remove_least();
#pragma unroll
      for (int round = 1; round < 4 && round < rounds; ++round) remove_least();
      const uint32_t kth = __reduce_min_sync(kAllLanes, rest);
      if (__builtin_expect(__popc(__ballot_sync(kAllLanes, value < kth)) < k, 1)) return kth;
    }
    // Those rounds overshoot if lanes tie, and serve only one half of a warp at a time.
    __syncwarp();
    shared[lane()] = value;
    __syncwarp();
    uint32_t place = 0;
#pragma unroll
    for (const uint32_t other : shared) add_if(other < value, place, 1);
    const uint32_t low = __reduce_max_sync(kAllLanes, place < k && !first_lane() ? value : 0);
    const uint32_t high = __reduce_max_sync(kAllLanes, place < k && first_lane() ? value : 0);
    return first_lane() ? high : low;
  }
};

// A rank and then a column, packed so that one comparison also breaks a tie.
using Packed = uint64_t;

template <class Row, int kLanes>
class Shortlist {
  using Group = RowGroup<kLanes>;

 public:
  struct alignas(16) Storage {
    Packed packed[kLanes];
    int columns[kLanes];
    uint32_t best_ranks[kLanes];
    int taken;  // by `take_all`
  };

  __device__ Shortlist(const Row& row, Storage& storage)
      : row(row), storage(storage), reversal(row.prefers_larger_index() ? UINT32_MAX : 0) {
    if (Group::lane() == 0) storage.taken = 0;
    __syncwarp();
  }

  __device__ Packed pack(Entry entry) const {
    return Packed{entry.rank} << 32 | (entry.column ^ reversal);
  }
  __device__ bool is_full() const { return count == kLanes; }

  // Fills an empty list at once, if that leaves a slot free for each of the warp's rows. A lane
  // offers the items in `pending`, whose columns lie `kLanes` apart.
  __device__ bool take_all(uint32_t pending, int first_column) {
    constexpr uint32_t kMostTotals = (kLanes - 1) | (kLanes - 1) << (kWarpSize - kLanes);
    const int own = __popc(pending);
    // Each row sums in its own part of the word.
    const uint32_t totals = __reduce_add_sync(kAllLanes, own << Group::first_lane());
    if (totals & ~kMostTotals) return false;
    int* slot = storage.columns + atomicAdd(&storage.taken, own);
    count = Group::own_part(totals);
    for_each_bit(pending, [&](int item) { *slot++ = first_column + item * kLanes; });
    return true;
  }

  // `offering` is the warp's ballot of `offers`. Returns whether this lane's column was taken.
  __device__ bool offer(bool offers, uint32_t offering, int column) {
    offering = Group::own_part(offering);
    const int slot = count + __popc(offering & low_bits(Group::lane()));
    count = min(count + __popc(offering), kLanes);
    if (offers && slot < kLanes) storage.columns[slot] = column;
    return offers && slot < kLanes;
  }

  // Keeps the k best. Returns the kth, which whatever comes later must beat.
  __device__ Packed cut_to(int k) {
    const Entry own = read();
    const int place = place_of(pack(own));
    if (place < k) storage.columns[place] = own.column;
    count = min(count, k);
    const uint32_t last = Group::own_part(__ballot_sync(kAllLanes, place == k - 1));
    const Packed kth = __shfl_sync(kAllLanes, pack(own), Group::first_lane() + highest_bit(last));
    return last ? kth : kNone;
  }

  // Writes the k best. If their slots are promised, those are the ones that a block would use.
  __device__ void write(int k) {
    const Entry own = read();
    int place = place_of(pack(own));
    const bool is_selected = place < k;
    if (!row.is_sorted() && row.p.tie_break != TieBreak::kAny) {
      __syncwarp();
      place = place_of(is_selected ? Packed(own.column) : kNone);
    }
    if (is_selected) row.write_one(place, own);
  }

 private:
  static constexpr Packed kNone = UINT64_MAX;

  __device__ bool has_slot() const { return Group::lane() < count; }

  // Registers have no index, so the key is read again, from L1.
  __device__ Entry read() const {
    __syncwarp();
    if (!has_slot()) return {};
    const int column = storage.columns[Group::lane()];
    return {row.order.rank(__ldg(row.keys + column)), column};
  }

  // How many lanes' values are smaller. A lane with no slot gets a place past them all.
  __device__ int place_of(Packed own) {
    storage.packed[Group::lane()] = has_slot() ? own : kNone;
    __syncwarp();
    uint32_t place = has_slot() ? 0 : kLanes;
#pragma unroll
    for (int other = 0; other < kLanes; ++other) {
      if (other % 4 == 0 && other > 0 && other >= count) break;
      add_if(storage.packed[other] < own, place, 1);
    }
    return place;
  }

  const Row& row;
  Storage& storage;
  const uint32_t reversal;
  int count = 0;
};

// A row of more than `kItems` keys per lane is taken in chunks, if `kHasChunks`.
template <class Row, int kLanes, int kItems, bool kHasChunks>
__global__ void __launch_bounds__(tuning::small_k::kThreads, tuning::small_k::kBlocksPerSm<kItems>)
    select_small_k(const __grid_constant__ Arguments<Row> arguments) {
  static_assert(kLanes == kWarpSize || !kHasChunks, "a warp's rows must take the same branches");
  using Group = RowGroup<kLanes>;
  wait_for_earlier_kernels();
  const Problem p = arguments.unpack();
  constexpr int kChunk = kItems * kLanes;
  __shared__ typename Shortlist<Row, kLanes>::Storage storage[tuning::small_k::kThreads / kLanes];
  const unsigned group = threadIdx.x / kLanes, wanted = blockIdx.x * (blockDim.x / kLanes) + group;
  const unsigned index = min(wanted, p.rows - 1u);
  Window requested = Row::request(p, index);
  uint32_t ranks[kItems];
  const auto load = [&](const typename Row::Bits* keys, int length) {
    keys = opaque(keys + Group::lane());
    if (length >= kChunk) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) ranks[i] = __ldg(keys + i * kLanes);
      return;
    }
    const int own_length = opaque(length - Group::lane());
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      ranks[i] = i * kLanes < own_length ? __ldg(keys + i * kLanes) : 0;
  };
  // Where windows start at column 0, the keys need not wait for the row's length.
  if (!Row::kIsTransform) load(p.keys.row<const typename Row::Bits>(index), p.lengths.limit);
  if (wanted != index) requested.k = 0;
  const Row row = Row::cut(p, index, requested);
  const int lane = Group::lane(), k = row.selected(), length = k > 0 ? row.window.length : 0;
  if (k < row.window.k) row.pad(lane, kLanes);
  Shortlist<Row, kLanes> shortlist(row, storage[group]);
  uint32_t limit = UINT32_MAX;
  int first = 0;
#pragma unroll 1
  do {
    const int own_first = first + lane, own_length = opaque(length - own_first);
    uint32_t best = UINT32_MAX, pending = 0;
    if (Row::kIsTransform || first > 0) load(row.keys + first, length - first);
    const int ahead = first + kChunk + lane * Row::kLineKeys;
    if (kHasChunks && ahead < min(length, first + 3 * kChunk)) prefetch(row.keys + ahead);
#pragma unroll
    for (uint32_t& rank : ranks) rank = row.order.rank(rank);
    if (length - first < kChunk) {
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        ranks[i] = i * kLanes < own_length ? ranks[i] : Row::Order::kWorst;
    }
#pragma unroll
    for (const uint32_t rank : ranks) best = min(best, rank);
    limit = min(limit, Group::kth_least(best, p.k.limit, storage[group].best_ranks));
#pragma unroll
    for (int i = 0; i < kItems; ++i) add_if(ranks[i] <= limit, pending, 1u << i);
    pending &= low_bits(max(own_length + kLanes - 1, 0) / kLanes);

    if (!kHasChunks && shortlist.take_all(pending, own_first)) break;
#pragma unroll 1
    while (const uint32_t offering = __ballot_sync(kAllLanes, pending)) {
      // A lane first offers what would win a tie, so that a row of ties needs only one cut.
      const int item = highest_bit(row.prefers_larger_index() ? pending : pending & -pending);
      if (shortlist.offer(pending, offering, own_first + item * kLanes)) pending ^= 1u << item;
      if (__builtin_expect(__any_sync(kAllLanes, shortlist.is_full()), 0)) {
        const Packed kth = shortlist.cut_to(k);
        limit = min(limit, static_cast<uint32_t>(kth >> 32));
        uint32_t better = 0;
#pragma unroll
        for (int i = 0; i < kItems; ++i) {
          add_if(shortlist.pack({ranks[i], own_first + i * kLanes}) < kth, better, 1u << i);
        }
        pending &= better;
      }
    }
  } while (kHasChunks && (first += kChunk) < length);
  let_later_kernels_start();
  shortlist.write(k);
}

}  // namespace fairlap::topk::native
