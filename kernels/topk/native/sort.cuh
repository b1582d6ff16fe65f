// The last step of a block: it sorts its selection if asked to, and writes it.
//
// cub::BlockRadixSort and cub::BlockMergeSort would need k and the block's size at compile time.
#pragma once

#include "select.cuh"

namespace fairlap::topk::native {

// Equal keys go in column order, so no two entries tie.
__device__ inline uint64_t sort_key(Entry entry) {
  return uint64_t{entry.rank} << 32 | static_cast<uint32_t>(entry.column);
}

// How many of `count` entries go before `entry`, where `key_of` orders them already.
template <class KeyOf>
__device__ __forceinline__ int count_before(const Entry* entries, int count, Entry entry,
                                            KeyOf key_of) {
  int before = 0;
#pragma unroll 1
  for (int step = count > 0 ? 1 << highest_bit(count) : 0; step > 0; step /= 2) {
    const int next = min(before + step, count);
    if (key_of(entries[next - 1]) < key_of(entry)) before = next;
  }
  return before;
}

// Merges runs of 1, 2, 4... entries. Each entry finds its new place by binary search in the other
// run, so the time does not depend on the keys. Returns the buffer that holds the result.
__device__ __forceinline__ const Entry* merge_sort(const Block& block, Entry* from, Entry* to,
                                                   int count) {
#pragma unroll 1
  for (int run = 1; run < count; run *= 2) {
    block.for_each(count, [&](int slot) {
      const int other = (slot ^ run) & -run;
      const int before = count_before(from + other, min(count - other, run), from[slot], sort_key);
      to[(slot & ~run) + before] = from[slot];
    });
    block.sync();
    cuda::std::swap(from, to);
  }
  return from;
}

// One counting pass spreads the entries over buckets, and each then counts those in its own bucket
// that go before it. That is several times faster than the merge sort, unless a bucket is crowded.
// Then it returns false, and has changed nothing.
template <class Histogram, class Row, class Write>
__device__ __forceinline__ bool write_by_buckets(Block& block, Histogram histogram, const Row& row,
                                                 const Entry* entries, Entry* bucketed,
                                                 uint32_t best, uint32_t worst, Write write) {
  const int count = row.selected();
  // Keys of both signs have nearly all ranks between them, and those near zero are mostly empty.
  const uint32_t end = 1u << (block.octave_bits() + tuning::sort::kOctaveBits);
  const uint32_t range = min(worst - best, 2 * end - 1), gap = worst - best - range;
  const int shift = max(cuda::std::bit_width(range) - histogram.digit_bits, 0);
  const auto bucket_of = [&](Entry entry) {
    const uint32_t distance = entry.rank - best;
    return histogram.counts + (distance - min(max(distance, end) - end, gap) >> shift);
  };
  histogram.clear(block.scan);
  block.sync();
  block.for_each(count, [&](int slot) { atomicAdd(bucket_of(entries[slot]), 1); });
  block.sync();
  const bool has_room = histogram.scan_in_place(block.scan) <= tuning::sort::kMaxEntriesPerBucket;
  if (!block.scan.least(has_room)) return false;  // also the barrier that the scan needs
  // This moves each bucket's count from its start to its end.
  block.for_each(count, [&](int slot) {
    const Entry entry = entries[slot];
    bucketed[atomicAdd(bucket_of(entry), 1)] = entry;
  });
  block.sync();
  block.for_each(count, [&](int slot) {
    const Entry entry = bucketed[slot];
    const int* bucket = bucket_of(entry);
    const int begin = bucket > histogram.counts ? bucket[-1] : 0, end = *bucket;
    uint32_t place = begin;
#pragma unroll 1
    for (int first = begin; first < end; first += 4) {
#pragma unroll
      for (int other = first; other < first + 4; ++other) {
        // Reading past the bucket is harmless, since what follows it goes later.
        add_if(other < count && sort_key(bucketed[other]) < sort_key(entry), place, 1);
      }
    }
    write(place, entry);
  });
  return true;
}

// Before `write_chosen`. Any sooner, and the next kernel's blocks would get in a large batch's way.
template <class Row>
__device__ void let_later_kernels_start_unless_sorting(const Row& row) {
  if (!row.is_sorted()) let_later_kernels_start();
}

// `entry_at` looks up a place that `block.chosen()` holds, for each of the block's `own` slots. A
// sort needs two buffers of k entries, and the second may be the memory that `entry_at` reads.
template <class Team, class Histogram, class Row, class EntryAt>
__device__ __forceinline__ void write_chosen(Block& block, Team& team, Histogram histogram,
                                             const Row& row, SlotRange own, Entry* first,
                                             Entry* second, EntryAt entry_at) {
  const auto chosen_at = [&](int slot) { return entry_at(block.chosen()[slot]); };
  if (!row.is_sorted()) return row.write(block.warp(), block.threads(), own, chosen_at);

  // Reversed columns sort the larger index first. Reversing them again undoes it.
  const int reversal = row.prefers_larger_index() ? -1 : 0;
  const auto reversed = [&](Entry entry) { return Entry{entry.rank, entry.column ^ reversal}; };
  const auto write = [&](int slot, Entry entry) { row.write_one(slot, reversed(entry)); };
  block.for_each(own.count,
                 [&](int slot) { team.send(first + own.first + slot, reversed(chosen_at(slot))); });
  if (team.rank() > 0) return;
  team.receive((row.selected() - own.count) * sizeof(Entry));
  uint32_t best = UINT32_MAX, worst = 0;
  block.for_each(row.selected(), [&](int slot) {
    best = min(best, first[slot].rank), worst = max(worst, first[slot].rank);
  });
  best = block.scan.least(best);
  worst = ~block.scan.least(~worst);
  if (!write_by_buckets(block, histogram, row, first, second, best, worst, write)) {
    const Entry* sorted = merge_sort(block, first, second, row.selected());
    row.write(block.warp(), block.threads(), row.all_slots(),
              [&](int slot) { return reversed(sorted[slot]); });
  }
  row.pad(threadIdx.x, block.threads());
}

}  // namespace fairlap::topk::native
