// The second launch that padding costs without OutputPadding: a prefill, or a tail kernel.
#pragma once

#include <algorithm>
#include <cuda/cmath>
#include <nv/target>

#include "../common/partition.cuh"
#include "../topk/problem.h"

namespace fairlap::topk {

constexpr int kFillThreads = 256;
constexpr int kResidentThreadsPerMultiprocessor = 2048;

// Fills [first, last) with `team` threads, 16 bytes a store wherever the address allows.
template <class Bits>
__device__ void fill_slots(Bits* first, Bits* last, Bits pad, int rank, int team) {
  constexpr int kPerVector = sizeof(uint4) / sizeof(Bits);
  struct alignas(uint4) Vector {
    Bits items[kPerVector];
  } pads;
  for (Bits& item : pads.items) item = pad;

  const int count = last - first;
  const int head =
      min(count, int(-reinterpret_cast<uintptr_t>(first) % sizeof(uint4) / sizeof(Bits)));
  const int vectors = (count - head) / kPerVector, rest = (count - head) % kPerVector;
  if (rank < head) first[rank] = pad;
  for (int i = rank; i < vectors; i += team) reinterpret_cast<Vector*>(first + head)[i] = pads;
  if (rank < rest) last[-1 - rank] = pad;
}

// Threads along x share a row. One launch covers both outputs.
template <bool kTailOnly, class KeyBits, class ValueBits>
__global__ void __launch_bounds__(kFillThreads) fill_rows(const Problem p) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row < p.rows) {
    const int first = kTailOnly ? p.lengths(row) : 0, last = p.k(row);
    const auto fill = [&](const AnyMatrix& output, auto pad) {
      auto* slots = output.row<decltype(pad)>(row);
      fill_slots(slots + first, slots + last, pad, threadIdx.x, blockDim.x);
    };
    if (first < last) {
      fill(p.keys_out, static_cast<KeyBits>(p.key_pad));
      if (p.values_out.item_bytes) fill(p.values_out, static_cast<ValueBits>(p.value_pad));
    }
  }
  // The tails need nothing from the selection. But later work waits for this kernel alone.
  if constexpr (kTailOnly) wait_for_earlier_kernels();
}

// A tail kernel follows CUB's, and is allowed to start before that one has quite finished.
template <bool kTailOnly, class KeyBits, class ValueBits>
cudaError_t launch_fill(const Problem& p, cudaStream_t stream) {
  const bool nothing_is_short = !p.lengths.per_row.data && p.k.limit <= p.lengths.limit;
  if (!p.padded || nothing_is_short || p.rows == 0 || p.k.limit == 0) return cudaSuccess;

  int multiprocessors;
  FAIRLAP_PASS_ON(count_multiprocessors(stream, &multiprocessors));
  // A thread for each vector, as far as one wave of blocks goes.
  const int vectors = cuda::ceil_div(p.k.limit, int{sizeof(uint4) / sizeof(KeyBits)});
  const int per_row = std::max(32, multiprocessors * kResidentThreadsPerMultiprocessor / p.rows);
  // So many fill an unaligned head in one step.
  constexpr int kSmallestTeam =
      sizeof(uint4) / std::min({sizeof(KeyBits), sizeof(ValueBits), sizeof(uint16_t)});
  const int team =
      std::clamp(std::min(cuda::next_power_of_two(vectors), cuda::prev_power_of_two(per_row)),
                 kSmallestTeam, kFillThreads);

  Launch launch(cuda::ceil_div(p.rows, kFillThreads / team), dim3(team, kFillThreads / team), 0,
                stream);
  // With rows of no width CUB launches nothing, and the kernel before this one is the caller's.
  if (!kTailOnly || p.lengths.limit == 0) launch.numAttrs = 0;
  return launch(fill_rows<kTailOnly, KeyBits, ValueBits>, p);
}

}  // namespace fairlap::topk
