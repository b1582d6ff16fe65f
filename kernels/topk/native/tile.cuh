// Keys in a team's registers.
#pragma once

#include <cstdint>

#include "team.cuh"

namespace fairlap::topk::native {

constexpr int kRun = 4;  // adjacent keys that a thread holds, and loads at once where it can

template <class T>
struct alignas(kRun * sizeof(T)) Run {
  T items[kRun];
};

// The team holds a run each, thread by thread, and then the next. With four warps to a scheduler,
// time goes by the instructions that a thread runs, so runs past the last key are skipped.
template <class Shape>
struct Tile {
  static constexpr int kRuns = Shape::kItems / kRun, kKeysPerRound = Shape::kThreads * kRun;
  static_assert(Shape::kItems % kRun == 0 && Shape::kItems < 32, "a mask has a bit an item");

  uint32_t items[Shape::kItems];  // keys when loaded, and ranks once ranked
  int count;

  __device__ static int position(unsigned item) {
    return item / kRun * kKeysPerRound + threadIdx.x * kRun + item % kRun;
  }

  // `run_at` gives the address of one of the thread's runs. With `in_vectors`, each is aligned and
  // can be read whole. Items past the last key get `filler`.
  template <class Bits, class RunAt>
  __device__ __forceinline__ void load(int keys, bool in_vectors, Bits filler, RunAt run_at) {
    count = keys;
    const int own = keys - position(0);
    if (__builtin_expect(in_vectors, 1)) {
      Run<Bits> runs[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        runs[run] = {filler, filler, filler, filler};
        if (run * kKeysPerRound < own) runs[run] = *reinterpret_cast<const Run<Bits>*>(run_at(run));
      }
#pragma unroll
      for (int i = 0; i < Shape::kItems; ++i) items[i] = runs[i / kRun].items[i % kRun];
      if (own > 0 && static_cast<unsigned>(own - 1) % kKeysPerRound < kRun - 1) {
#pragma unroll
        for (int i = 0; i < Shape::kItems; ++i) items[i] = position(i) < keys ? items[i] : filler;
      }
    } else {
#pragma unroll
      for (int i = 0; i < Shape::kItems; ++i) {
        items[i] = i / kRun * kKeysPerRound + i % kRun < own ? run_at(i / kRun)[i % kRun] : filler;
      }
    }
  }

  template <class Order>
  __device__ __forceinline__ void rank(Order order) {
    for_each([&](int item, uint32_t key) { items[item] = order.rank(key); });
  }

  // Registers have no index, so what is looked up by position goes to shared memory.
  __device__ __forceinline__ void store(uint32_t* to) const {
    for_each([&](int i, uint32_t) {
      if (i % kRun == 0) {
        *reinterpret_cast<Run<uint32_t>*>(to + position(i)) = {items[i], items[i + 1], items[i + 2],
                                                               items[i + 3]};
      }
    });
  }

  // Visits every item that has a key, and some fillers.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Shape::kItems; ++i) {
      if (i > 0 && i % kRun == 0 && i / kRun * kKeysPerRound >= count) break;
      visit(i, items[i]);
    }
  }

  // A bit for each item that passes.
  template <class Test>
  __device__ __forceinline__ unsigned where(Test passes) const {
    unsigned mask = 0;
    for_each([&](int item, uint32_t value) { mask |= passes(value) ? 1u << item : 0; });
    return mask;
  }

  // A bit for each item that is no filler.
  __device__ unsigned keys() const {
    const unsigned own = max(min(count, Shape::kKeys) - position(0), 0);
    return (1u << (own / kKeysPerRound * kRun + min(own % kKeysPerRound, kRun))) - 1;
  }
};

}  // namespace fairlap::topk::native
