// The design of FastDeploy's RFC, under the CPU op's budget rule.
//
// Phase 1 gives each row a block, which slides a window over the row once per n. Phase 2 is one
// block, which applies the budget by a prefix sum and copies the drafts.
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>

#include "../common/cuda_status.cuh"
#include "../ngram/problem.h"

namespace fairlap::ngram {
namespace {

constexpr int kThreads = 1024;
constexpr uint64_t kNowhere = UINT64_MAX;

using Leftmost = cuda::atomic_ref<uint64_t, cuda::thread_scope_block>;

// A pattern whose size is known at compile time lives in registers.
template <int N>
struct ShortPattern {
  Token tokens[N];

  __device__ explicit ShortPattern(const Token* pattern) {
    for (int i = 0; i < N; ++i) tokens[i] = pattern[i];
  }
  __device__ int size() const { return N; }
  __device__ bool is_at(const Token* window) const {
    for (int i = 0; i < N; ++i) {
      if (window[i] != tokens[i]) return false;
    }
    return true;
  }
};

struct AnyPattern {
  const Token* tokens;
  int n;

  __device__ int size() const { return n; }
  __device__ bool is_at(const Token* window) const {
    for (int i = 0; i < n; ++i) {
      if (window[i] != tokens[i]) return false;
    }
    return true;
  }
};

template <bool kEarlyExit, class Pattern>
__device__ void slide(const Token* tokens, int size, Pattern pattern, Leftmost leftmost) {
  for (int start = threadIdx.x; start + pattern.size() < size; start += kThreads) {
    // An atomic load, because the compiler hoists a plain one and the exit never happens.
    if (kEarlyExit && leftmost.load(cuda::memory_order_relaxed) < start) return;
    if (pattern.is_at(tokens + start)) leftmost.fetch_min(start, cuda::memory_order_relaxed);
  }
}

template <bool kSpecialise, bool kEarlyExit>
__device__ Match search(const Problem& p, const Text& text) {
  __shared__ uint64_t shared_leftmost;
  const Leftmost leftmost(shared_leftmost);
  if (threadIdx.x == 0) shared_leftmost = kNowhere;
  __syncthreads();

  for (int n = longest_pattern(p, text); n >= p.min_ngram_size; --n) {
    const Token* pattern = newest_token(p, text) + 1 - n;
    for (int pass = kPrompt; pass <= kHistory; ++pass) {
      const Region region = static_cast<Region>(pass);
      const Token* tokens = text.tokens(region);
      const int size = text.size(region);
      if (!kSpecialise || n > 3) {
        slide<kEarlyExit>(tokens, size, AnyPattern{pattern, n}, leftmost);
      } else if (n == 3) {
        slide<kEarlyExit>(tokens, size, ShortPattern<3>(pattern), leftmost);
      } else if (n == 2) {
        slide<kEarlyExit>(tokens, size, ShortPattern<2>(pattern), leftmost);
      } else {
        slide<kEarlyExit>(tokens, size, ShortPattern<1>(pattern), leftmost);
      }
      __syncthreads();
      const uint64_t start = shared_leftmost;
      if (start != kNowhere) return Match::at(n, region, static_cast<int>(start) + n - 1);
      __syncthreads();  // every thread has read the answer before the next pass can change it
    }
  }
  return {};
}

template <bool kSpecialise, bool kEarlyExit>
__global__ void __launch_bounds__(kThreads, 2) search_rows(const Problem p) {
  const Row row = load_row(p, blockIdx.x);
  const Match match = row.cap > 0 ? search<kSpecialise, kEarlyExit>(p, row.text) : Match{};
  if (threadIdx.x == 0) static_cast<Match*>(p.scratch.data)[blockIdx.x] = match;
}

template <bool kPadsToMax>
__global__ void __launch_bounds__(kThreads) apply_budget(const Problem p) {
  using BlockScan = cub::BlockScan<int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ BlockScan::TempStorage scan_storage;

  int64_t budget_left = p.threshold;
  for (int64_t first = 0; first < p.batch; first += kThreads) {
    const int64_t index = first + threadIdx.x;
    Row row{};
    Draft<Token> draft{};
    if (index < p.batch) {
      row = load_row(p, index);
      draft = draft_after(p, row, static_cast<const Match*>(p.scratch.data)[index]);
    }
    // The first tile counts the whole batch's active rows, with its own loads already in flight.
#pragma unroll 1
    for (int64_t counted = 0; first == 0 && counted < p.batch; counted += kThreads) {
      const int64_t other = counted + threadIdx.x;
      budget_left -= __syncthreads_count(other < p.batch && is_active(p, other));
    }

    int64_t spent_before, spent;
    BlockScan(scan_storage)
        .ExclusiveSum(int64_t{row.charge} + draft.requested, spent_before, spent);
    if (index < p.batch) {
      const int granted = grant_drafts(draft.requested, budget_left - spent_before - row.charge);
      Token* drafts = p.draft_tokens[index] + row.base;
      for (int i = 0; i < granted; ++i) drafts[i] = __ldg(draft.tokens + i);
      p.seq_lens_this_time[index] = row.base + granted;
      if (kPadsToMax) pad_to_max(p, index);
    }
    budget_left -= spent;
    __syncthreads();
  }
}

template <bool kSpecialise, bool kEarlyExit>
const char* launch(Problem& p, cudaStream_t stream) {
  if (p.scratch.ask_for(p.batch * sizeof(Match)) || p.batch == 0) return nullptr;
  search_rows<kSpecialise, kEarlyExit><<<p.batch, kThreads, 0, stream>>>(p);
  (p.pads_to_max ? apply_budget<true> : apply_budget<false>)<<<1, kThreads, 0, stream>>>(p);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

}  // namespace

extern "C" {

const char* fairlap_ngram_gpu_two_phase(Problem* p, cudaStream_t stream) {
  return launch<true, true>(*p, stream);
}

const char* fairlap_ngram_gpu_two_phase_generic(Problem* p, cudaStream_t stream) {
  return launch<false, true>(*p, stream);
}

const char* fairlap_ngram_gpu_two_phase_no_exit(Problem* p, cudaStream_t stream) {
  return launch<true, false>(*p, stream);
}

const char* fairlap_ngram_gpu_two_phase_plain(Problem* p, cudaStream_t stream) {
  return launch<false, false>(*p, stream);
}

}  // extern "C"

}  // namespace fairlap::ngram
