// Step 3 of gpu_fused: blocks publish their matches, and collect those that they need.
#pragma once

#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>

#include "plan.cuh"

namespace fairlap::ngram::fused {

// A slot is zero until its one writer stores a word with kPublished set. It carries its own
// readiness, so it needs no fence, and is 0.9 us quicker than a store and a grid barrier.
struct Mailbox {
  static constexpr int kMinBlocks = 2;         // to clear the slots, one thread each
  static constexpr int kMaxBlocks = kThreads;  // to collect the blocks' slots, one thread each
  static constexpr Word kPublished = Word{1} << 63;
  static_assert(Word{kThreads} << Match::kBits <= kPublished, "a slot holds a row and a match");

  // From the block that has the row's first chunk: the match.
  __device__ static int of_row(int row) { return row; }
  // A share's first row may have begun in an earlier block: that row's number, and the match.
  __device__ static int of_block(int block) { return kThreads + block; }

  __device__ void clear() {
    if (blockIdx.x < kMinBlocks) slots[blockIdx.x * kThreads + threadIdx.x] = 0;
  }
  __device__ void publish(int slot, Word word) {
    Slot(slots[slot]).store(word | kPublished, cuda::memory_order_relaxed);
  }
  // For a slot that has many writers instead. Only after a grid barrier is it sure to hold their
  // maximum.
  __device__ void raise(int slot, Word key) { atomicMax(&slots[slot], key); }
  __device__ Word peek(int slot) { return Slot(slots[slot]).load(cuda::memory_order_relaxed); }

  using Slot = cuda::atomic_ref<Word, cuda::thread_scope_device>;
  Word slots[kMinBlocks * kThreads];
};

// What a thread waits for. It reads the slots of the row and the block that have its rank. Blocks
// poll as few slots as they can: if all polled every slot, the stores would queue behind the loads.
struct AwaitedSlots {
  bool in_row;
  bool in_block;
  // The block's slot is not needed after all if `last_row` turns out to have `enough`.
  int last_row;
  Word enough;
};

// A block writes the rows that begin in its share. It needs the rest of the last of them, and all
// earlier rows if the budget may run out. To carry a budget to the next pass, it needs every row.
template <class P, class Pass>
__device__ AwaitedSlots find_awaited_slots(const P& p, const Pass& pass, const Plan& plan,
                                           ChunkPartition partition, bool needs_every_row) {
  const int rank = thread_rank();
  const Span share = partition.share_of(blockIdx.x), theirs = partition.share_of(rank);
  AwaitedSlots awaited{false, false, 0, ~Word{0}};
  Span needed{0, static_cast<int>(partition.total)};
  if (!needs_every_row) {
    if (share.empty()) return awaited;
    awaited.last_row = pass.find_row(plan.rows, share.end - 1);
    const Span last = pass.chunks_of(awaited.last_row);
    if (last.begin < share.begin) return awaited;
    needed = {awaited.last_row < plan.funded ? share.end : 0, last.end};
    if (rank > blockIdx.x) {
      const auto text = pass.texts[awaited.last_row];
      const Chunk next = locate<P>(text, share.end - last.begin);
      awaited.enough = Match::at(longest_pattern(p, text), next.region, next.first).key;
    }
  }
  const int own_row = plan.chunks.begin;
  awaited.in_row = !plan.chunks.empty() && needed.holds(own_row) && !share.holds(own_row);
  awaited.in_block =
      rank < gridDim.x && rank != blockIdx.x && !theirs.empty() && needed.holds(theirs.begin);
  return awaited;
}

// A thread publishes its own row, which has `chunks`, if the block's `share` holds any of them.
template <class Pass>
__device__ void publish(const Pass& pass, Mailbox& mailbox, Span share, Span chunks) {
  const int rank = thread_rank();
  const Word key = pass.best[rank].peek();
  if (!chunks.empty() && share.holds(chunks.begin)) mailbox.publish(Mailbox::of_row(rank), key);
  if (!share.empty() && chunks.holds(share.begin)) {
    mailbox.publish(Mailbox::of_block(blockIdx.x), static_cast<Word>(rank) << Match::kBits | key);
  }
}

// Offers the blocks' matches to their rows, and returns what the slot of the thread's own row held.
template <class Pass>
__device__ Word collect(Pass& pass, Mailbox& mailbox, AwaitedSlots awaited) {
  const int rank = thread_rank();
  const bool in_block = awaited.in_block && pass.best[awaited.last_row].peek() < awaited.enough;
  Word from_row = awaited.in_row ? 0 : Mailbox::kPublished;
  Word from_block = in_block ? 0 : Mailbox::kPublished;
  while (!(from_row && from_block)) {
    if (!from_row) from_row = mailbox.peek(Mailbox::of_row(rank));
    if (!from_block) from_block = mailbox.peek(Mailbox::of_block(rank));
  }

  constexpr Word kKeyMask = (Word{1} << Match::kBits) - 1;
  Word word = from_block ^ Mailbox::kPublished;
  bool offers = word & kKeyMask;
  if (__builtin_expect(__popc(__ballot_sync(kAllLanes, offers)) > kContendingOffers, 0)) {
    // Shared memory emulates 64-bit atomics, so lanes with one row would take turns. Blocks come
    // in row order, and a running maximum leaves each row's best in its last lane.
    cub::WarpScan<Word>::TempStorage unused;
    cub::WarpScan<Word>(unused).InclusiveScan(word, word, cuda::maximum<>{});
    const int row = static_cast<int>(word >> Match::kBits);
    offers = __shfl_down_sync(kAllLanes, row, 1) != row || lane_rank() == kWarpSize - 1;
  }
  if (offers) pass.best[word >> Match::kBits].offer(word & kKeyMask);
  return from_row ^ Mailbox::kPublished;
}

}  // namespace fairlap::ngram::fused
