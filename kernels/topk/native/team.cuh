// The blocks that share a row: one alone, or from SM90 some neighbours in a cluster. The first is
// the leader.
//
// A cluster's blocks are resident together, so other work cannot keep them waiting for each other.
// They read the lengths and some keys each for itself, and agree unless the caller changes those
// during the launch.
#pragma once

#include <cuda/ptx>

#include "block.cuh"

namespace fairlap::topk::native {

// A number that each block has.
struct TeamSum {
  int own, before, total;
};

// How much of the last bin's `before` and `count` is in the team's earlier blocks.
struct EarlierBlocks {
  int before, count;
};

// A block of a team has at least so many threads, and between them they own its histogram.
constexpr int kMinTeamThreads = 256;

// ClusterTeam says what each function is for.
struct Alone {
  static constexpr bool kMayBeSeveral = false;

  __device__ static int size() { return 1; }
  __device__ static int rank() { return 0; }
  __device__ void set_up() {}
  __device__ void join(int, int) {}
  __device__ void wait_for_set_up() {}
  __device__ void clear() {}
  __device__ void announce(int) {}
  __device__ TeamSum sum(int own) { return {own, 0, own}; }
  template <class Histogram>
  __device__ __forceinline__ void find(Block& block, Histogram histogram, Bin bin, int shift,
                                       int wanted) {
    histogram.find(block.scan, bin, shift, wanted, block.found());
  }
  __device__ Bin found(Block& block) { return block.found(); }
  __device__ EarlierBlocks earlier() const { return {}; }
  __device__ void send(Entry* slot, Entry entry) { *slot = entry; }
  __device__ void send_least(uint32_t*) {}
  __device__ void receive(int) {}
};

struct TeamStorage {
  static constexpr int kSparsePasses = 2, kLastDigitBits = 7;
  // Exchanges take turns at two barriers and two buffers, since a block may be one ahead.
  enum Barrier {
    kExchange,
    kSparsePass = kExchange + 2,
    kEntries = kSparsePass + kSparsePasses,
    kBarriers
  };

  // Each block's part is padded, against bank conflicts.
  alignas(16) uint32_t exchanged[2][kMaxClusterBlocks][kWarpSize + 4];
  int last_counts[1 << kLastDigitBits];  // of the second sparse pass
  uint64_t barriers[kBarriers];
  EarlierBlocks earlier;
};

#if __CUDA_ARCH__ >= 900
// Blocks talk by asynchronous stores, which complete an mbarrier at their destination. That takes
// 0.25 us. Plain stores would need a cluster barrier that releases all memory, which takes 0.65.
class ClusterTeam {
 public:
  static constexpr bool kMayBeSeveral = true;

  __device__ int size() const { return blocks; }
  __device__ int rank() const { return blockIdx.x - leader; }

  // Every block of the cluster calls this, and then learns its team.
  __device__ void set_up() {
    namespace ptx = cuda::ptx;
    if (__builtin_expect(threadIdx.x == kWarpSize, 0)) {
#pragma unroll 1
      for (uint64_t& barrier : storage.barriers) ptx::mbarrier_init(&barrier, 1);
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  }
  __device__ void join(int first_block, int size) { leader = first_block, blocks = size; }
  __device__ void wait_for_set_up() { cuda::ptx::barrier_cluster_wait(); }

  // A barrier must follow.
  __device__ void clear() {
    // The rows of blocks that the team lacks then add nothing to an exchange.
    constexpr int kVectors = kWarpSize / 4;
    const unsigned block = threadIdx.x / (2 * kVectors), turn = threadIdx.x / kVectors % 2;
    static_assert(kMinTeamThreads == kMaxClusterBlocks * 2 * kVectors &&
                  sizeof storage.last_counts == kWarpSize * sizeof(uint4));
    if (size() <= block && block < kMaxClusterBlocks)
      reinterpret_cast<uint4*>(storage.exchanged[turn][block])[threadIdx.x % kVectors] = {};
    if (threadIdx.x < kWarpSize) reinterpret_cast<uint4*>(storage.last_counts)[threadIdx.x] = {};
  }

  __device__ void announce(int own) {
    if (threadIdx.x == kWarpSize) expect(exchange_barrier(exchanges), size() * sizeof(int));
    if (threadIdx.x < size())
      cuda::ptx::st_async(at(threadIdx.x, storage.exchanged[exchanges % 2][rank()]), uint32_t(own),
                          at(threadIdx.x, exchange_barrier(exchanges)));
  }

  // Of what every block announced.
  __device__ TeamSum sum(int own) {
    const unsigned turn = exchanges++;
    wait(exchange_barrier(turn), turn / 2 % 2);
    const int addend = lane_rank() < size() ? storage.exchanged[turn % 2][lane_rank()][0] : 0;
    return {own, __reduce_add_sync(kAllLanes, lane_rank() < rank() ? addend : 0),
            __reduce_add_sync(kAllLanes, addend)};
  }

  // As Histogram::find, in the sum of the blocks' histograms.
  template <int kCountsPerThread>
  __device__ __forceinline__ void find(Block& block, Histogram<kCountsPerThread> histogram, Bin bin,
                                       int shift, int wanted) {
    if (size() == 1) return Alone{}.find(block, histogram, bin, shift, wanted);
    constexpr int kDigitBits = cuda::std::bit_width(kMinTeamThreads * kCountsPerThread - 1u);
    if (block.warp() == 0) {
      Search search{0, bin.before, 0, {bin.before > 0 ? in_earlier.before : 0}};
      find_bits<kDigitBits, kDigitBits>(histogram, wanted, exchanges, search);
      if (lane_rank() == 0) {
        block.found() = {bin.low + (search.digit << shift), shift, search.before, search.count};
        storage.earlier = search.earlier;
      }
    }
    exchanges += (kDigitBits - 1) / kLaneBits + 1;
  }

  // After `find` and a barrier.
  __device__ Bin found(Block& block) {
    if (size() > 1) in_earlier = storage.earlier;
    return block.found();
  }

  __device__ bool suits_sparse_pass(Bin bin) const {
    return size() > 1 && bin.count <= tuning::team::kMaxSparseKeys &&
           sparse_passes < TeamStorage::kSparsePasses;
  }

  // A radix pass over a bin with few keys, which takes one message and not two: each key is counted
  // in every block's histogram. The thread's keys in the bin are the `items` of `rank_of`.
  template <class Histogram, class RankOf>
  __device__ __forceinline__ Bin sparse_pass(Block& block, Histogram histogram, Bin bin, int wanted,
                                             uint32_t items, RankOf rank_of) {
    // The low half of a count is its part from earlier blocks. Sums and comparisons carry it along.
    constexpr int kHalfBits = 16;
    static_assert(tuning::team::kMaxSparseKeys < 1 << (kHalfBits - 1));
    // Another block may begin the second pass before this one has finished the first.
    if (sparse_passes > 0) histogram = {storage.last_counts, TeamStorage::kLastDigitBits};
    const int shift = max(bin.bits - histogram.digit_bits, 0);
    uint64_t* barrier = storage.barriers + TeamStorage::kSparsePass + sparse_passes++;
    if (threadIdx.x == 0) expect(barrier, bin.count * sizeof(int));
    for_each_bit(items, [&](int item) {
      int* count = histogram.counts + ((rank_of(item) - bin.low) >> shift);
#pragma unroll 4
      for (int to = 0; to < size(); ++to)
        cuda::ptx::red_async(cuda::ptx::op_add, at(to, count), (1 << kHalfBits) + (rank() < to),
                             at(to, barrier));
    });
    wait(barrier);
    histogram.find(block.scan, {bin.low, bin.bits}, shift, (wanted - bin.before) << kHalfBits,
                   block.found());
    block.sync();
    const Bin found = block.found();
    in_earlier = {in_earlier.before + int(found.before & low_bits(kHalfBits)),
                  int(found.count & low_bits(kHalfBits))};
    return {found.low, shift, bin.before + (found.before >> kHalfBits), found.count >> kHalfBits};
  }

  __device__ EarlierBlocks earlier() const { return in_earlier; }

  // Stores to the leader's `slot`.
  __device__ void send(Entry* slot, Entry entry) {
    if (rank() == 0) return void(*slot = entry);
    const uint32_t words[] = {entry.rank, static_cast<uint32_t>(entry.column)};
    cuda::ptx::st_async(at(0, &slot->rank), words, at(0, storage.barriers + TeamStorage::kEntries));
  }

  // Lowers the leader's copy of `value` to this block's.
  __device__ void send_least(uint32_t* value) {
    cuda::ptx::red_async(cuda::ptx::op_min, at(0, value), *value,
                         at(0, storage.barriers + TeamStorage::kEntries));
  }

  // The leader waits until the others have sent this much.
  __device__ void receive(int bytes) {
    if (threadIdx.x == 0) expect(storage.barriers + TeamStorage::kEntries, bytes);
    wait(storage.barriers + TeamStorage::kEntries);
  }

 private:
  static constexpr int kLaneBits = 5;

  struct Search {
    int digit, before, count;
    EarlierBlocks earlier;
  };

  // Sending whole histograms would take too long. So one warp finds the digit's last `kBits` five
  // at a time: it splits their counts into a group for each lane, and the blocks exchange the sums.
  template <int kDigitBits, int kBits, class Histogram>
  __device__ __forceinline__ void find_bits(Histogram histogram, int wanted, unsigned turn,
                                            Search& search) {
    constexpr int kRest = kBits > kLaneBits ? kBits - kLaneBits : 0, kGroups = 1 << (kBits - kRest);
    const int first = search.digit + (lane_rank() << kRest);
    const int own = lane_rank() < kGroups ? histogram.template sum<1 << kRest>(first) : 0;
    if constexpr (kRest == 0) histogram.template clear_by_one_warp<kDigitBits>();
    const int own_through = inclusive_warp_sum(own);
    // Other blocks may add to the cleared counts as soon as they have this message.
    if constexpr (kRest == 0) __syncwarp(), release_shared_memory();
    exchange(own_through, turn);
    const auto& through = storage.exchanged[turn % 2];
    int total = search.before;
#pragma unroll
    for (int from = 0; from < kMaxClusterBlocks; ++from) total += through[from][lane_rank()];
    const int group = min(__popc(__ballot_sync(kAllLanes, total < wanted)), kGroups - 1);
    search.digit += group << kRest;

    // Now each lane speaks for a block.
    const int before = lane_rank() < size() && group > 0 ? through[lane_rank()][group - 1] : 0;
    search.before += __reduce_add_sync(kAllLanes, before);
    search.earlier.before += __reduce_add_sync(kAllLanes, lane_rank() < rank() ? before : 0);
    if constexpr (kRest > 0) {
      find_bits<kDigitBits, kRest>(histogram, wanted, turn + 1, search);
    } else {
      const int count = lane_rank() < size() ? through[lane_rank()][group] - before : 0;
      search.count = __reduce_add_sync(kAllLanes, count);
      search.earlier.count = __reduce_add_sync(kAllLanes, lane_rank() < rank() ? count : 0);
    }
  }

  // One warp sends a number for each lane to all blocks, and waits for theirs.
  __device__ __forceinline__ void exchange(int own, unsigned turn) {
    // Four lanes hold the same vector, and take turns at the blocks.
    const int first_lane = lane_rank() & -4;
    uint32_t vector[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) vector[i] = __shfl_sync(kAllLanes, own, first_lane + i);
    uint32_t* slots = storage.exchanged[turn % 2][rank()] + first_lane;
#pragma unroll 1
    for (int to = lane_rank() % 4; to < size(); to += 4)
      cuda::ptx::st_async(at(to, slots), vector, at(to, exchange_barrier(turn)));
    if (lane_rank() == 0) expect(exchange_barrier(turn), size() * kWarpSize * sizeof(int));
    wait(exchange_barrier(turn), turn / 2 % 2);
  }

  __device__ uint64_t* exchange_barrier(unsigned turn) const {
    return storage.barriers + TeamStorage::kExchange + turn % 2;
  }

  __device__ static void release_shared_memory() {
    namespace ptx = cuda::ptx;
    ptx::fence_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
  }

  // The same place in the shared memory of the block that has this rank.
  template <class T>
  __device__ T* at(int rank, T* own) const {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(uint32_t(__cvta_generic_to_shared(own))), "r"(leader + rank));
    return static_cast<T*>(__cvta_shared_to_generic(address));
  }

  __device__ static void expect(uint64_t* barrier, uint32_t bytes) {
    namespace ptx = cuda::ptx;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier,
                                   bytes);
  }

  __device__ static void wait(uint64_t* barrier, uint32_t parity = 0) {
    namespace ptx = cuda::ptx;
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, barrier, parity)) {
    }
  }

  __device__ static TeamStorage& own_storage() {
    __shared__ TeamStorage storage;
    return *keep_in_register(&storage);
  }

  TeamStorage& storage = own_storage();
  int leader, blocks;
  EarlierBlocks in_earlier{};
  unsigned exchanges = 0, sparse_passes = 0;
};
#else
using ClusterTeam = Alone;
#endif

}  // namespace fairlap::topk::native
