// The blocks that share a long row: one, or from SM90 a cluster. The first is the leader.
//
// A cluster's blocks are resident together, so their waiting for each other cannot hang.
#pragma once

#include <cooperative_groups.h>

#include <cuda/ptx>

#include "block.cuh"

namespace fairlap::topk::native {

constexpr int kMaxClusterBlocks = 16;
constexpr int kFallbackDigitBits = 11, kFallbackCountsPerThread = 8;
using FallbackHistogram = Histogram<kFallbackCountsPerThread>;

// A number that each block has.
struct ClusterSum {
  int own, before, total;
};

template <bool kIsCluster>
struct RowCluster {
  struct Storage {};
  __device__ explicit RowCluster(Storage&) {}
  __device__ static int size() { return 1; }
  __device__ static int block_rank() { return 0; }
  __device__ void set_up() {}
  __device__ void wait_for_set_up() {}
  __device__ void announce(int) {}
  __device__ ClusterSum sum(int own) {
    __syncthreads();
    return {own, 0, own};
  }
  __device__ void add_up(FallbackHistogram, int) { __syncthreads(); }
  __device__ void send(Entry*, Entry) {}
  __device__ void send_least(uint32_t*) {}
  __device__ void receive(int) {}
};

#if __CUDA_ARCH__ >= 900
// Blocks talk by asynchronous stores, which complete an mbarrier at their destination. That takes
// 0.25 us. Plain stores would need a cluster barrier that releases all memory, which takes 0.65.
template <>
class RowCluster<true> {
  using Cluster = cooperative_groups::cluster_group;
  // Each attempt on a row counts its candidates and then perhaps its ties, and there may be two.
  static constexpr int kMaxSums = 4;

 public:
  struct Storage {
    uint64_t barriers[kMaxSums + 1];  // the last is for entries
    int addends[kMaxSums][kMaxClusterBlocks];
  };

  __device__ explicit RowCluster(Storage& storage) : storage(storage) {}
  __device__ static int size() { return Cluster::num_blocks(); }
  __device__ static int block_rank() { return Cluster::block_rank(); }

  __device__ void set_up() {
    namespace ptx = cuda::ptx;
    if (threadIdx.x == 0) {
      for (uint64_t& barrier : storage.barriers) ptx::mbarrier_init(&barrier, 1);
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  }

  __device__ void wait_for_set_up() { Cluster::barrier_wait(); }

  __device__ void announce(int own) {
    int* addends = storage.addends[sums];
    uint64_t* barrier = storage.barriers + sums;
    if (threadIdx.x == kWarpSize) expect(barrier, size() * sizeof(int));
    if (threadIdx.x < size()) {
      cuda::ptx::st_async(Cluster::map_shared_rank(addends + block_rank(), threadIdx.x), own,
                          Cluster::map_shared_rank(barrier, threadIdx.x));
    }
  }

  // Of what every block announced. It is also a barrier for the block.
  __device__ ClusterSum sum(int own) {
    const int* addends = storage.addends[sums];
    __syncthreads();
    wait(storage.barriers + sums++);
    const int addend = lane_rank() < size() ? addends[lane_rank()] : 0;
    return {own, __reduce_add_sync(kAllLanes, lane_rank() < block_rank() ? addend : 0),
            __reduce_add_sync(kAllLanes, addend)};
  }

  // Gives every block the sum of all their histograms. Each adds up some slices for the others.
  __device__ void add_up(FallbackHistogram histogram, int warp) {
    constexpr int kSlice = 4 * kWarpSize, kSlices = (1 << kFallbackDigitBits) / kSlice;
    const int warps = blockDim.x / kWarpSize;
    const auto counts_in = [&](int slice, int block) {
      int* own = histogram.counts + slice * kSlice + 4 * lane_rank();
      return *reinterpret_cast<const uint4*>(Cluster::map_shared_rank(own, block));
    };
    sync();
#pragma unroll 1
    for (int task = warp; task < kSlices + kMaxClusterBlocks; task += warps) {
      const int slice = task / size() * size() + block_rank(), from = task % size();
      if (slice >= kSlices || from == block_rank()) continue;
      const uint4 theirs = counts_in(slice, from);
      int* own = histogram.counts + slice * kSlice + 4 * lane_rank();
      atomicAdd(own, theirs.x), atomicAdd(own + 1, theirs.y);
      atomicAdd(own + 2, theirs.z), atomicAdd(own + 3, theirs.w);
    }
    sync();
#pragma unroll 1
    for (int slice = warp; slice < kSlices; slice += warps) {
      if (slice % size() == block_rank()) continue;
      reinterpret_cast<uint4*>(histogram.counts + slice * kSlice)[lane_rank()] =
          counts_in(slice, slice % size());
    }
    sync();
  }

  // Stores to the leader's `slot`.
  __device__ void send(Entry* slot, Entry entry) {
    const uint32_t words[] = {entry.rank, static_cast<uint32_t>(entry.column)};
    cuda::ptx::st_async(Cluster::map_shared_rank(&slot->rank, 0), words,
                        Cluster::map_shared_rank(storage.barriers + kMaxSums, 0));
  }

  // Lowers the leader's copy of `value` to this block's.
  __device__ void send_least(uint32_t* value) {
    cuda::ptx::red_async(cuda::ptx::op_min, Cluster::map_shared_rank(value, 0), *value,
                         Cluster::map_shared_rank(storage.barriers + kMaxSums, 0));
  }

  // The leader waits until the others have sent this many entries, and one least value each.
  __device__ void receive(int entries) {
    if (threadIdx.x == 0)
      expect(storage.barriers + kMaxSums,
             entries * sizeof(Entry) + (size() - 1) * sizeof(uint32_t));
    wait(storage.barriers + kMaxSums);
  }

 private:
  __device__ static void expect(uint64_t* barrier, uint32_t bytes) {
    namespace ptx = cuda::ptx;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier,
                                   bytes);
  }

  __device__ static void wait(uint64_t* barrier) {
    namespace ptx = cuda::ptx;
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, barrier, 0)) {
    }
  }

  // Releases only this block's shared memory.
  __device__ static void sync() {
    namespace ptx = cuda::ptx;
    ptx::fence_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
    Cluster::barrier_wait();
  }

  Storage& storage;
  int sums = 0;
};
#endif

}  // namespace fairlap::topk::native
