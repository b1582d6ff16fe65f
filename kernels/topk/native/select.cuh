// Radix selection by a team of blocks. It counts keys and never buffers a bin, so ties cannot
// overflow it.
#pragma once

#include "team.cuh"
#include "tile.cuh"

namespace fairlap::topk::native {

// A bin that holds the ranks from `low` to `high`. It does not reach past `worst`.
__device__ inline Bin bin_around(uint32_t low, uint32_t high, uint32_t worst, int digit_bits) {
  // It must begin where a digit does. That may double its size.
  low &= ~low_bits(cuda::std::bit_width(high - low) + 1 - digit_bits);
  const int bits = cuda::std::bit_width(high - low);
  return Bin::uncounted(min(low, worst - low_bits(bits)), bits);
}

__device__ inline int guessed_bits(const Block& block) {
  return block.octave_bits() + tuning::guess::kOctaveBits;
}

// A first pass over all ranks would spend its digits on the exponent. This bin has a few octaves.
template <class Order>
__device__ Bin guessed_bin(const Block& block, uint32_t guess) {
  const int bits = guessed_bits(block);
  const uint32_t half = 1u << (bits - 1), octave = 1u << block.octave_bits();
  return Bin::uncounted(min(max(guess & -octave, half) - half, Order::kWorst - low_bits(bits)),
                        bits);
}

// One radix pass: the digit of `bin` that holds the `wanted`th best rank. `sweep` visits the
// thread's ranks. If `bin` is a guess and turns out wrong, the result is all ranks.
template <class Order, class Team, class Histogram, class Sweep>
__device__ __forceinline__ Bin radix_pass(Block& block, Team& team, Histogram histogram, Bin bin,
                                          bool is_guess, int wanted, Sweep sweep) {
  const int shift = max(bin.bits - histogram.digit_bits, 0);
  // Ranks outside the bin count in a margin at either end, which is cheaper than a branch. Nobody
  // has counted those outside a guess, so its first and last digits serve as its margins.
  const int margin = !is_guess, first = (bin.low >> shift) - margin;
  const int last = low_bits(bin.bits - shift) + 2 * margin;
  sweep([&, counts = histogram.counts - margin](uint32_t rank) {
    atomicAdd(counts + __viaddmin_s32_relu(rank >> shift, 0u - first, last), 1);
  });
  block.sync();
  team.find(block, histogram, bin, shift, wanted);
  block.sync();
  Bin found = team.found(block);
  found.bits = shift;  // so that passes end even if the keys change under them
  const bool is_outside = is_guess && (found.low == bin.low || found.high() == bin.high());
  return is_outside ? Bin::uncounted(0, Order::kBits) : found;
}

// Whether the keys through `bin` are at most `most`, or the bin is one rank.
__device__ inline bool is_narrow(Bin bin, int most) {
  return bin.bits == 0 || bin.through() <= most;
}

template <class Order, class Team, class Histogram, class Sweep>
__device__ __forceinline__ Bin narrow(Block& block, Team& team, Histogram histogram, Bin bin,
                                      bool is_guess, int wanted, int most, Sweep sweep) {
#pragma unroll 1
  for (; !is_narrow(bin, most); is_guess = false)
    bin = radix_pass<Order>(block, team, histogram, bin, is_guess, wanted, sweep);
  return bin;
}

// Lists the places of the block's part of the selection in `block.chosen()`, in order, and returns
// their slots. The kth best rank is in `bin`, which is narrow. The team's tiles have `keys` keys,
// and those of earlier blocks `earlier_keys`.
template <class Team, class Row, class Tile>
__device__ __forceinline__ SlotRange choose(Block& block, Team& team, const Row& row,
                                            const Tile& tile, Bin bin, int keys,
                                            int earlier_keys = 0) {
  const int k = row.selected();
  const EarlierBlocks earlier = team.earlier();
  uint32_t mask = tile.keys_where([high = bin.high()](uint32_t rank) { return rank <= high; });
  int slot;
  SlotRange own;
  if (bin.through() == k) {
    slot = block.scan.exclusive_sum(__popc(mask), tile.is_idle);
    own = {earlier.before + earlier.count, block.scan.total()};
  } else {
    // The bin is one rank, and only `needed` of its ties are taken. One scan counts both the ties
    // and the better keys.
    constexpr int kTieShift = 16;
    uint32_t ties = tile.keys_where([&](uint32_t rank) { return rank == bin.low; });
    const int both = __popc(mask ^ ties) + (__popc(ties) << kTieShift);
    const int before = block.scan.exclusive_sum(both, tile.is_idle), needed = k - bin.before;
    // Fillers have the worst rank, and were counted with the keys that have it.
    const int skipped = row.prefers_larger_index() ? min(bin.through(), keys) - k : 0;
    const int first_number = min(earlier.count, earlier_keys - earlier.before) - skipped;
    const auto taken_of = [&](int sum) -> int {
      return (sum & low_bits(kTieShift)) + clamped(first_number + (sum >> kTieShift), needed);
    };
    slot = taken_of(before) - taken_of(0);
    own = {earlier.before + taken_of(0), taken_of(block.scan.total()) - taken_of(0)};
    int number = first_number + (before >> kTieShift);
    if (number >= needed || number + __popc(ties) <= 0) {
      mask ^= ties;
    } else if (number < 0 || number + __popc(ties) > needed) {
#pragma unroll 1
      for (; ties; ties &= ties - 1, ++number) mask ^= unsigned(number) < needed ? 0 : ties & -ties;
    }
  }
  tile.list_places(mask, block.chosen() + slot);
  block.sync();
  return Team::kMayBeSeveral ? own : row.all_slots();
}

}  // namespace fairlap::topk::native
