// Ranks in a block's registers. Each thread has consecutive items, and a mask has a bit for each.
#pragma once

#include <cstdint>

#include "stage.cuh"
#include "tuning.cuh"

namespace fairlap::topk::native {

// A tile has `kMinItems` per thread, and then up to `kMaxItems` in steps of four. An item with
// no key is a filler, and has the worst rank.
template <int kMinItems, int kMaxItems = kMinItems>
struct Tile {
  static constexpr int kStep = 4;
  static_assert(kMaxItems <= 32 && (kMaxItems - kMinItems) % kStep == 0);

  int items;
  int first;      // the place of the thread's first item
  bool is_idle;   // the warp has no keys, so its ranks are not set
  uint32_t keys;  // the items that are no fillers. It may have bits past the last item
  uint32_t ranks[kMaxItems];

  // For the places up to `end`, with as few items per thread as will hold them.
  __device__ Tile(int warp, int threads, int end) : items(kMinItems) {
#pragma unroll 1
    while (items < kMaxItems && items * threads < end) items += kStep;
    first = threadIdx.x * items;
    is_idle = warp * kWarpSize * items >= end;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_item(Visit visit) const {
    if (is_idle) return;
#pragma unroll
    for (int item = 0; item < kMaxItems; ++item) {
      if (item >= kMinItems && (item - kMinItems) % kStep == 0 && item >= items) break;
      visit(item);
    }
  }

  // What a radix pass needs: a function that visits each rank.
  __device__ auto sweep() const {
    return [this](auto visit) { for_each_item([&](int item) { visit(ranks[item]); }); };
  }

  template <class Test>
  __device__ __forceinline__ uint32_t keys_where(Test passes) const {
    uint32_t mask = 0;
    for_each_item([&](int item) { add_if(passes(ranks[item]), mask, 1u << item); });
    return mask & keys;
  }

  // Writes the places of the items in `mask` to consecutive slots.
  __device__ __forceinline__ void list_places(uint32_t mask, uint16_t* slot) const {
    if (!__any_sync(kAllLanes, __popc(mask) > kMaxItems / tuning::kItemsPerLookup)) {
      slot += __popc(mask);
      for_each_bit(mask, [&](int item) { *--slot = first + item; });
      return;
    }
    for_each_item([&](int item) {
      if (mask >> item & 1) *slot++ = first + item;
    });
  }
};

}  // namespace fairlap::topk::native
