// The blocks that share a long row: one, or from SM90 a cluster. The first is the leader.
#pragma once

#include <cooperative_groups.h>

#include <cuda/ptx>

namespace fairlap::topk::native {

template <bool kIsCluster>
struct Crew {
  __device__ static int size() { return 1; }
  __device__ static int rank() { return 0; }
  __device__ static void announce_ready() {}
  template <class T, class Send>
  __device__ static void deliver(T&, Send) {
    __syncthreads();
  }
};

#if __CUDA_ARCH__ >= 900
template <>
struct Crew<true> {
  using Cluster = cooperative_groups::cluster_group;
  __device__ static int size() { return Cluster::num_blocks(); }
  __device__ static int rank() { return Cluster::block_rank(); }

  // Says that this block's shared memory is set up. A full release would wait for memory.
  __device__ static void announce_ready() {
    namespace ptx = cuda::ptx;
    ptx::fence_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  }

  // Every other block calls `send` with the leader's `own`, and may then leave. The leader returns
  // when all have.
  template <class T, class Send>
  __device__ static void deliver(T& own, Send send) {
    __syncthreads();
    Cluster::barrier_wait();
    if (rank() > 0) {
      send(*Cluster::map_shared_rank(&own, 0));
      Cluster::barrier_arrive();
    } else {
      cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
      Cluster::barrier_wait();
    }
  }
};
#endif

}  // namespace fairlap::topk::native
