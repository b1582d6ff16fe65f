// The keys of a long row that pass a threshold. They end up in the leader's `Block::entries`.
#pragma once

#include "cluster.cuh"
#include "sample.cuh"
#include "share.cuh"

namespace fairlap::topk::native {

// The list has the keys under the threshold and then, if those are fewer than k, enough ties. Each
// part is in column order.
struct Candidates {
  int under, ties;
  uint32_t limit;  // no rank among them is worse
};

template <class Row, class Cluster>
class CandidateSearch {
 public:
  __device__ CandidateSearch(const Row& row, Block& block, Share<Row>& share, Cluster& cluster)
      : row(row), block(block), share(share), cluster(cluster), k(row.selected()) {}

  // The share has been started. Every block of the cluster sees the same counts, and so takes the
  // same branches.
  __device__ __forceinline__ Candidates run(Threshold threshold) {
    list_under(threshold.limit);
    if (__builtin_expect(!has_enough(), 0)) {
#pragma unroll 1
      for (bool is_exact = false; !(threshold.has_ties && add_ties(threshold.limit));
           is_exact = true) {
        if (is_exact) return {};  // only if the keys changed under the kernel
        threshold = exact_threshold();
        share.start();
        list_under(threshold.limit);
        if (has_enough()) break;
      }
    }
    send_to_leader();
    return {under.total, max(k - under.total, 0), threshold.limit};
  }

 private:
  __device__ bool has_enough() const { return k <= under.total && under.total <= block.capacity(); }

  __device__ __forceinline__ void list_under(uint32_t limit) {
    under = cluster.sum(share.list_under(limit, [&](int count) { cluster.announce(count); }));
  }

  // The fallback: radix passes over the whole row.
  __device__ __forceinline__ Threshold exact_threshold() {
    int32_t* fallbacks = row.p.fallbacks;
    if (fallbacks && cluster.block_rank() == 0 && threadIdx.x == 0) atomicAdd(fallbacks, 1);
    const int capacity = block.capacity();
    // Wider digits than the block's own, so that three passes are enough. The list is not in use.
    const FallbackHistogram histogram{reinterpret_cast<int*>(block.entries()), kFallbackDigitBits};
    histogram.clear(block.scan);
    __syncthreads();
    const Bin bin =
        narrow(block, histogram, Bin{0, Row::Order::kBits}, k, capacity, [&](auto count) {
          share.start();
          share.for_each_rank(count);
          cluster.add_up(histogram, block.warp());
        });
    return {bin, capacity, Row::Order::kWorst};
  }

  // Fills the list up to k with keys of this rank, if it is short and the row has that many.
  __device__ __forceinline__ bool add_ties(uint32_t rank) {
    const int needed = k - under.total;
    if (needed <= 0) return false;
    Entry* list = block.entries();
    int* own_ties = reinterpret_cast<int*>(list + k);  // the capacity is at least 1.5 k
    const bool backwards = row.prefers_larger_index();
    share.start(backwards);
    const int listed = share.list_ties(rank, needed, own_ties);
    cluster.announce(listed);
    const ClusterSum ties = cluster.sum(listed);
    if (ties.total < needed) return false;

    const int ahead = backwards ? ties.total - ties.before - ties.own : ties.before;
    own_ties_taken = max(min(ties.own, needed - ahead), 0);
#pragma unroll 1
    for (int i = threadIdx.x; i < own_ties_taken; i += blockDim.x) {
      Entry* slot = list + (backwards ? k - 1 - (ahead + i) : under.total + ahead + i);
      cluster.block_rank() > 0 ? cluster.send(slot, {rank, own_ties[i]})
                               : void(*slot = {rank, own_ties[i]});
    }
    __syncthreads();
    return true;
  }

  __device__ __forceinline__ void send_to_leader() {
    if (cluster.block_rank() == 0)
      return cluster.receive(max(under.total, k) - under.own - own_ties_taken);
    if (threadIdx.x == blockDim.x - 1) cluster.send_least(&block.best_candidate());
    Entry* list = block.entries();
#pragma unroll 1
    for (int i = threadIdx.x; i < under.own; i += blockDim.x) {
      cluster.send(list + under.before + i, list[i]);
    }
  }

  const Row& row;
  Block& block;
  Share<Row>& share;
  Cluster& cluster;
  const int k;
  ClusterSum under;
  int own_ties_taken = 0;
};

}  // namespace fairlap::topk::native
