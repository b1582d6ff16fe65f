// Radix selection by one block. It counts keys and never buffers a bin, so ties cannot overflow it.
#pragma once

#include "block.cuh"
#include "tile.cuh"

namespace fairlap::topk::native {

// A bin that holds the ranks from `low` to `high`. It does not reach past `worst`.
__device__ inline Bin bin_around(uint32_t low, uint32_t high, uint32_t worst) {
  const int bits = cuda::std::bit_width(high - low);
  return {min(low, worst - low_bits(bits)), bits};
}

// One radix pass: the digit of `bin` that holds the `wanted`th best rank. `sweep` visits the
// thread's ranks, and ends with a barrier.
template <class Histogram, class Sweep>
__device__ __forceinline__ Bin radix_pass(Block& block, Histogram histogram, Bin bin, int wanted,
                                          Sweep sweep) {
  const int shift = max(bin.bits - histogram.digit_bits, 0);
  // A rank outside the bin counts one past its last digit. That is cheaper than a branch.
  const uint32_t past_the_bin = bin.bits < 32 ? 1u << bin.bits : UINT32_MAX;
  sweep([&](uint32_t rank) {
    atomicAdd(histogram.counts + (min(rank - bin.low, past_the_bin) >> shift), 1);
  });
  histogram.find(block.scan, bin, shift, wanted, block.found());
  __syncthreads();
  Bin found = block.found();
  found.bits = shift;  // so that passes end even if the keys change under them
  return found;
}

// Whether the keys through `bin` are at most `most`, or the bin is one rank.
__device__ inline bool is_narrow(Bin bin, int most) {
  return bin.bits == 0 || bin.through() <= most;
}

template <class Histogram, class Sweep>
__device__ __forceinline__ Bin narrow(Block& block, Histogram histogram, Bin bin, int wanted,
                                      int most, Sweep sweep) {
#pragma unroll 1
  do {
    bin = radix_pass(block, histogram, bin, wanted, sweep);
  } while (!is_narrow(bin, most));
  return bin;
}

// Lists the places of the row's selection in `block.chosen()`, in order. The tile has `count` keys,
// whose ranks are in `range`.
template <class Histogram, class Row, class Tile>
__device__ __forceinline__ void choose(Block& block, Histogram histogram, const Row& row,
                                       const Tile& tile, int count, Bin range) {
  const int k = row.selected();
  const Bin bin = narrow(block, histogram, range, k, k, [&](auto count_rank) {
    tile.for_each_item([&](int item) { count_rank(tile.ranks[item]); });
    __syncthreads();
  });
  uint32_t mask = tile.keys_where([high = bin.high()](uint32_t rank) { return rank <= high; });
  int slot;
  if (bin.through() == k) {
    slot = block.scan.exclusive_sum(__popc(mask), tile.is_idle);
  } else {
    // The bin is one rank, and only `needed` of its ties are taken. One scan counts both the ties
    // and the better keys.
    constexpr int kTieShift = 16;
    uint32_t ties = tile.keys_where([&](uint32_t rank) { return rank == bin.low; });
    const int own = __popc(mask ^ ties) + (__popc(ties) << kTieShift);
    const int before = block.scan.exclusive_sum(own, tile.is_idle), needed = k - bin.before;
    const int skipped = row.prefers_larger_index() ? min(bin.through(), count) - k : 0;
    int number = (before >> kTieShift) - skipped;
    slot = (before & low_bits(kTieShift)) + min(max(number, 0), needed);
    if (number >= needed || number + __popc(ties) <= 0) {
      mask ^= ties;
    } else if (number < 0 || number + __popc(ties) > needed) {
#pragma unroll 1
      for (; ties; ties &= ties - 1, ++number) mask ^= unsigned(number) < needed ? 0 : ties & -ties;
    }
  }
  tile.list_places(mask, block.chosen() + slot);
  __syncthreads();
}

}  // namespace fairlap::topk::native
