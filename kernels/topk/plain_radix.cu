// A radix select with no tricks, to be read before native.cu. A block takes a row.
//
// It finds the kth best key one byte at a time, from the top: count the keys by that byte, and see
// in which count the kth falls. A last read of the row writes the keys that are as good.
#include <cub/block/block_scan.cuh>

#include "../common/cuda_status.cuh"
#include "problem.h"

namespace fairlap::topk {
namespace {

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits, kThreads = kDigits;

// An integer that is smaller for a better key. A float's bits are a sign and a magnitude.
template <class Bits>
__device__ uint64_t rank_of(Bits key, bool largest) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const Bits ascending = key & kSign ? ~key : key | kSign;
  return largest ? Bits(~ascending) : ascending;
}

template <class Bits>
__global__ void __launch_bounds__(kThreads) select_row(const Problem p) {
  using Scan = cub::BlockScan<int, kThreads>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ int counts[kDigits], found_digit, found_before, better_written, ties_written;

  const int row = blockIdx.x, length = p.lengths(row), k = min(p.k(row), length);
  const Bits* keys = p.keys.row<const Bits>(row);
  const auto write = [&](int slot, Bits key, int32_t column) {
    p.keys_out.row<Bits>(row)[slot] = key;
    if (p.values_out.data) p.values_out.row<int32_t>(row)[slot] = column;
  };
  for (int slot = k + threadIdx.x; p.padded && slot < p.k(row); slot += kThreads)
    write(slot, p.key_pad, p.value_pad);
  if (k == 0) return;
  if (threadIdx.x == 0) better_written = ties_written = 0;

  uint64_t kth = 0;  // the digits of its rank that are known so far
  int better = 0;    // how many keys those digits show to be better
  for (int shift = 8 * sizeof(Bits) - kDigitBits; shift >= 0; shift -= kDigitBits) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int column = threadIdx.x; column < length; column += kThreads) {
      const uint64_t digits = rank_of(keys[column], p.largest) >> shift;
      if (digits / kDigits == kth) atomicAdd(&counts[digits % kDigits], 1);
    }
    __syncthreads();
    int before, count = counts[threadIdx.x];
    Scan(scan).ExclusiveSum(count, before);
    if (better + before < k && k <= better + before + count)
      found_digit = threadIdx.x, found_before = before;
    __syncthreads();
    kth = kth * kDigits + found_digit;
    better += found_before;
  }

  // The better keys take the first slots, and ties with the kth fill the rest.
  for (int column = threadIdx.x; column < length; column += kThreads) {
    const uint64_t rank = rank_of(keys[column], p.largest);
    if (rank > kth) continue;
    const int slot =
        rank < kth ? atomicAdd(&better_written, 1) : better + atomicAdd(&ties_written, 1);
    if (slot < k) write(slot, keys[column], column);
  }
}

}  // namespace

extern "C" const char* fairlap_topk_plain_radix(const Problem* p, cudaStream_t stream) {
  if (p->rows == 0) return nullptr;
  const auto kernel = p->key_type == Dtype::kFloat32 ? select_row<uint32_t> : select_row<uint16_t>;
  kernel<<<p->rows, kThreads, 0, stream>>>(*p);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

}  // namespace fairlap::topk
