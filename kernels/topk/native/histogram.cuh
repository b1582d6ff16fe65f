// A count for each digit of a radix pass, in shared memory.
#pragma once

#include "block_scan.cuh"

namespace fairlap::topk::native {

// The 2^bits ranks from `low`, which is a multiple of the ranks in one of its digits.
struct alignas(16) Bin {
  uint32_t low;
  int bits;
  int before;  // keys with a better rank
  int count;   // keys within it

  __device__ uint32_t high() const { return low + ((1u << bits) - 1); }
  __device__ int through() const { return before + count; }

  // One whose keys have not been counted, which no test finds narrow enough.
  __device__ static Bin uncounted(uint32_t low, int bits) { return {low, bits, 0, INT32_MAX}; }
};

// A histogram has a margin at either end, for the ranks that have no digit.
constexpr int kMarginBytes = 16;
constexpr int histogram_bytes(int digit_bits) {
  return (1 << digit_bits) * sizeof(int) + 2 * kMarginBytes;
}

// The block's first threads own the counts. Fewer each is quicker, if it has enough threads.
template <int kCountsPerThread>
struct Histogram {
  int* counts;
  int digit_bits;

  __device__ static Histogram in(void* memory, int digit_bits) {
    return {static_cast<int*>(memory) + kMarginBytes / sizeof(int), digit_bits};
  }

  // A barrier must follow.
  __device__ void clear(const BlockScan& scan) const {
    if (is_owner(scan)) own() = {};
  }

  template <int kDigitBits>
  __device__ void clear_by_one_warp() const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < (1 << kDigitBits) / (4 * kWarpSize); ++i)
      reinterpret_cast<int4*>(counts)[i * kWarpSize + lane_rank()] = {};
  }

  // Of a power of two of counts. Lanes start at different vectors, and so in different banks.
  template <int kSize>
  __device__ __forceinline__ int sum(int first) const {
    if constexpr (kSize < 4) {
      return counts[first] + (kSize > 1 ? counts[first + 1] : 0);
    } else {
      int sum = 0;
#pragma unroll
      for (int i = 0; i < kSize / 4; ++i) {
        const int4 four =
            reinterpret_cast<const int4*>(counts + first)[i ^ lane_rank() % (kSize / 4)];
        sum += four.x + four.y + four.z + four.w;
      }
      return sum;
    }
  }

  // Stores the digit of `bin` that holds the `wanted`th best rank, and clears the counts. A barrier
  // must follow.
  __device__ __forceinline__ void find(BlockScan& scan, Bin bin, int shift, int wanted,
                                       Bin& found) const {
    add_up(scan, [&](int before, const Own& through) {
      own() = {};
      before += bin.before;
      if (wanted <= before || before + through.of[kLast] < wanted) return;
      int digit = 0, low = 0, high = through.of[0];
#pragma unroll
      for (int next = 1; next <= kLast; ++next) {
        if (through.of[next - 1] < wanted - before) {
          digit = next, low = through.of[next - 1], high = through.of[next];
        }
      }
      found = {bin.low + ((threadIdx.x * kCountsPerThread + digit) << shift), shift, before + low,
               high - low};
    });
  }

  // Replaces each count by the sum of those before it. Returns the greatest of the thread's counts.
  // A barrier must follow.
  __device__ __forceinline__ int scan_in_place(BlockScan& scan) const {
    int greatest = 0;
    add_up(scan, [&](int before, const Own& through) {
      Own starts;
#pragma unroll
      for (int digit = 0; digit <= kLast; ++digit) {
        const int earlier = digit > 0 ? through.of[digit - 1] : 0;
        starts.of[digit] = before + earlier;
        greatest = max(greatest, through.of[digit] - earlier);
      }
      own() = starts;
    });
    return greatest;
  }

 private:
  static constexpr int kLast = kCountsPerThread - 1;
  struct alignas(16) Own {
    int of[kCountsPerThread];
  };

  __device__ bool is_owner(const BlockScan& scan) const {
    return scan.warp * kWarpSize * kCountsPerThread < 1 << digit_bits;
  }
  __device__ Own& own() const { return reinterpret_cast<Own*>(counts)[threadIdx.x]; }

  // Each owner calls `use` with the sum of earlier threads' counts, and the running sums of its
  // own.
  template <class Use>
  __device__ __forceinline__ void add_up(BlockScan& scan, Use use) const {
    Own through = {};
    int in_earlier_lanes = 0;
    if (is_owner(scan)) {
      through = own();
#pragma unroll
      for (int digit = 1; digit <= kLast; ++digit) through.of[digit] += through.of[digit - 1];
      in_earlier_lanes = scan.post_sum(through.of[kLast]);
    }
    scan.wait();
    if (is_owner(scan)) use(scan.before() + in_earlier_lanes, through);
  }
};

}  // namespace fairlap::topk::native
