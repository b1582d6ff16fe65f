// Hints that keep the compiler from choosing slower code. None changes a value.
#pragma once

#include <cstdint>

#include "../../common/warp.cuh"

namespace fairlap::topk::native {

// Hides how a value was computed. Otherwise nvcc folds an item's constant offset into each of the
// value's terms, keeps sixteen such sums in registers, and spills.
__device__ inline int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}
template <class T>
__device__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// One predicated instruction. From plain C++, nvcc often makes a select and an addition.
__device__ __forceinline__ void add_if(bool condition, uint32_t& sum, uint32_t addend) {
  asm("{.reg .pred p; setp.ne.u32 p, %1, 0; @p add.u32 %0, %0, %2;}"
      : "+r"(sum)
      : "r"(int(condition)), "r"(addend));
}

// For an address in shared memory that the warp agrees on. Otherwise ptxas works it out from a
// special register at every use.
template <class T>
__device__ T* keep_in_register(T* shared) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(kAllLanes, address, 0)));
}

}  // namespace fairlap::topk::native
