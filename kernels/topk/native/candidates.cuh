// The keys of a long row that pass a threshold. They end up in the leader's `Block::entries`.
#pragma once

#include "sample.cuh"
#include "share.cuh"

namespace fairlap::topk::native {

constexpr int kFallbackDigitBits = 11;
constexpr int kFallbackCountsPerThread = (1 << kFallbackDigitBits) / kMinTeamThreads;

// The list has the keys under the threshold and then, if those are fewer than k, enough ties. Each
// part is in column order.
struct Candidates {
  int under, ties;
  uint32_t limit;  // no rank among them is worse
};

template <class Row, class Share, class Team>
class CandidateSearch {
  using Order = typename Row::Order;

 public:
  __device__ CandidateSearch(const Row& row, Block& block, Share& share, Team& team)
      : row(row), block(block), share(share), team(team), k(row.selected()) {}

  // The share has been started. Every block of the team sees the same counts, and so takes the
  // same branches.
  __device__ __forceinline__ Candidates run(Threshold threshold) {
    list_under(threshold.limit);
    // As a loop this would be shorter, but ptxas would hoist so much out of it as to spill.
    if (__builtin_expect(!is_completed(threshold), 0)) {
      threshold = exact_threshold();
      share.restart();
      list_under(threshold.limit);
      if (!is_completed(threshold)) return {};  // only if the keys changed under the kernel
    }
    send_to_leader();
    return {under.total, max(k - under.total, 0), threshold.limit};
  }

 private:
  __device__ __forceinline__ bool is_completed(Threshold threshold) {
    if (__builtin_expect(k <= under.total && under.total <= block.capacity(), 1)) return true;
    return threshold.has_ties && add_ties(threshold.limit);
  }

  __device__ __forceinline__ void list_under(uint32_t limit) {
    const int listed = share.list_under(limit, [&](int count) { team.announce(count); });
    block.sync();
    under = team.sum(listed);
  }

  // The fallback: radix passes over the whole row.
  __device__ __forceinline__ Threshold exact_threshold() {
    int32_t* fallbacks = row.p.fallbacks;
    if (fallbacks && team.rank() == 0 && threadIdx.x == 0) atomicAdd(fallbacks, 1);
    const int capacity = block.capacity();
    // Wider digits than the block's own, so that three passes are enough. The list is not in use.
    const auto histogram =
        Histogram<kFallbackCountsPerThread>::in(block.entries(), kFallbackDigitBits);
    histogram.clear(block.scan);
    block.sync();
    const auto sweep = [&](auto count) {
      share.restart();
      share.for_each_rank(count);
    };
    const Bin all = Bin::uncounted(0, Order::kBits);
    return {narrow<Order>(block, team, histogram, all, false, k, capacity, sweep), capacity,
            Order::kWorst};
  }

  // Fills the list up to k with keys of this rank, if it is short and the row has that many.
  __device__ __forceinline__ bool add_ties(uint32_t rank) {
    const int needed = k - under.total;
    if (needed <= 0) return false;
    Entry* list = block.entries();
    int* own_ties = reinterpret_cast<int*>(list + k);  // the capacity is at least 1.5 k
    const bool backwards = row.prefers_larger_index();
    share.restart(backwards);
    const int listed = share.list_ties(rank, needed, own_ties);
    team.announce(listed);
    block.sync();
    const TeamSum ties = team.sum(listed);
    if (ties.total < needed) return false;

    const int ahead = backwards ? ties.total - ties.before - ties.own : ties.before;
    own_ties_taken = max(min(ties.own, needed - ahead), 0);
    block.for_each(own_ties_taken, [&](int i) {
      team.send(list + (backwards ? k - 1 - (ahead + i) : under.total + ahead + i),
                {rank, own_ties[i]});
    });
    block.sync();
    return true;
  }

  __device__ __forceinline__ void send_to_leader() {
    if (team.rank() == 0) {
      const int entries = max(under.total, k) - under.own - own_ties_taken;
      return team.receive(entries * sizeof(Entry) + (team.size() - 1) * sizeof(uint32_t));
    }
    if (threadIdx.x == block.threads() - 1) team.send_least(&block.best_candidate());
    Entry* list = block.entries();
    block.for_each(under.own, [&](int i) { team.send(list + under.before + i, list[i]); });
  }

  const Row& row;
  Block& block;
  Share& share;
  Team& team;
  const int k;
  TeamSum under;
  int own_ties_taken = 0;
};

}  // namespace fairlap::topk::native
