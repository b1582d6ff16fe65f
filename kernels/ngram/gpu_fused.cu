// N-gram drafting in one launch, with one pass over the tokens for all n.
//
// The grid is one block a multiprocessor, and takes the batch in waves of up to 1024 rows. Nearly
// every call is one wave, of four steps:
//
// 1. Plan. Every block loads every row's lengths and numbers the rows' chunks of 256 tokens.
//    Rows that the budget may starve are left for a later wave, which seldom has to search them.
// 2. Search. Each block takes an equal run of chunks, whatever rows they belong to. A warp compares
//    a chunk with the newest token alone, and extends the rare hit backwards out of L1.
// 3. Exchange. Blocks publish their rows' best matches, and collect those that they need.
// 4. Settle. A block scans the wants for the grants, and writes the rows that begin in its run.
//
// A small call is one chain of dependent instructions and memory accesses. So blocks repeat the
// cheap steps where waiting for one block's answer would add a link, and warps with no part in a
// step skip it.
//
// The launch is cooperative. Blocks wait for each other, so all must be resident at once, whatever
// other streams are doing.
#include <cooperative_groups.h>

#include <algorithm>

#include "../cuda_status.cuh"
#include "fused/exchange.cuh"
#include "fused/plan.cuh"
#include "fused/search.cuh"

namespace fairlap::ngram::fused {
namespace {

struct Progress {
  int first;  // the rows before this one are finished
  int64_t spare;
  int allowance;
  int mailbox;  // exchanges alternate between two: a slow block may still be reading the last one
};

// Loads the first wanted tokens before the grant is known, so that they arrive during the scan.
struct DraftCopy {
  const Token* from;
  Token first[kCopiesInFlight];

  __device__ DraftCopy(const Token* from, int wanted) : from(from) {
#pragma unroll
    for (int i = 0; i < kCopiesInFlight; ++i) first[i] = i < wanted ? __ldg(from + i) : 0;
  }

  __device__ void store(Token* to, int granted) const {
#pragma unroll
    for (int i = 0; i < kCopiesInFlight; ++i) {
      if (i < granted) to[i] = first[i];
    }
#pragma unroll 4
    for (int i = kCopiesInFlight; i < granted; ++i) to[i] = __ldg(from + i);
  }
};

// `collected` is what the exchange returned for the thread's own row.
__device__ __forceinline__ void settle(const Problem& p, Wave& wave, const Plan& plan, Deal deal,
                                       int first, int64_t spare, Word collected) {
  const int rank = thread_rank();
  // With the budget sure to last, the rows before make no difference.
  const bool scans = first + plan.funded < p.batch;
  if (!warp_is_among(plan.loaded)) {
    // Unlike __syncthreads, this barrier may be reached from two places.
    if (scans) __barrier_sync(0);
    return;
  }
  // A row that was not searched gets its length without drafts, which a later wave may raise.
  const bool is_ours = rank < plan.loaded && (plan.chunks.begin < deal.total
                                                  ? deal.run_of(blockIdx.x).holds(plan.chunks.begin)
                                                  : blockIdx.x == gridDim.x - 1);
  const Row row{wave.texts[rank], plan.cap, plan.charge, plan.base};
  const Draft draft = draft_after(row, Match{max(collected, wave.best[rank])});
  const DraftCopy copy(draft.tokens, is_ours ? draft.want : 0);

  int granted = draft.want;
  if (scans) {
    const int64_t cost = rank < plan.rows ? int64_t{plan.charge} + draft.want : 0;
    int64_t spent = scan_within_warp(cost, wave.warp_costs);
    __barrier_sync(0);
    if (rank >= kWarpSize) spent += sum_warps(wave.warp_costs, warp_rank());
    granted = grant(draft.want, spare - spent + draft.want);
  }
  if (!is_ours) return;
  p.seq_lens_this_time[first + rank] = plan.base + granted;
  copy.store(p.draft_tokens[first + rank] + plan.base, granted);
}

template <bool kIsFirst>
__device__ __forceinline__ Progress run_wave(const Problem& p, Wave& wave, uint32_t block_share,
                                             Progress progress) {
  auto [first, spare, allowance, parity] = progress;
  Mailbox& mailbox = static_cast<Mailbox*>(p.scratch)[parity];
  mailbox.clear();

  const Plan plan = plan_wave<kIsFirst>(p, wave, first, spare, allowance);
  const Deal deal{static_cast<uint32_t>(wave.chunk_bounds[plan.rows]), block_share};
  const bool is_last_wave = first + plan.rows == p.batch;

  Word collected = 0;
  if (deal.total > 0) {
    // No block may publish until the mailbox is clear, nor write a length until all have read it.
    // This barrier completes during the search, so scratch can come in any state at little cost.
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto planned = grid.barrier_arrive();
    const Span run = deal.run_of(blockIdx.x);
    search_run(p, wave, plan.rows, run);

    const bool exchanges = warp_is_among(max(plan.loaded, gridDim.x));
    Interest interest{};
    if (exchanges) interest = find_interest(p, wave, plan, deal, is_last_wave);
    grid.barrier_wait(std::move(planned));
    if (warp_is_among(plan.loaded)) publish(wave, mailbox, run, plan.chunks);
    if (exchanges) collected = collect(wave, mailbox, interest);
    __syncthreads();
    parity ^= 1;
  }

  settle(p, wave, plan, deal, first, spare, collected);
  if (is_last_wave) return {p.batch};
  spare -= sum_warps(wave.warp_costs, (plan.loaded + kWarpSize - 1u) / kWarpSize);
  return {first + (is_starved(spare) ? plan.loaded : plan.rows), spare,
          min(allowance, INT32_MAX / kAllowanceGrowth) * kAllowanceGrowth, parity};
}

__global__ void __launch_bounds__(kThreads, 1) draft(const Problem p, const uint32_t block_share) {
  __shared__ Wave wave;
  // The first wave stands outside the loop, so that nothing is hoisted in front of it.
  Progress progress = run_wave<true>(p, wave, block_share, {0, p.threshold, kFirstAllowance, 0});
  while (progress.first < p.batch) progress = run_wave<false>(p, wave, block_share, progress);
}

}  // namespace

extern "C" int64_t fairlap_ngram_scratch_bytes(const Problem*) {
  return 2 * sizeof(Mailbox);
}

extern "C" const char* fairlap_ngram_gpu_fused(const Problem* p, cudaStream_t stream) {
  if (p->batch == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(&multiprocessors));
  const int64_t most_row_chunks = (p->prompts.width + p->generated.width) / kChunkTokens + 2;
  const int64_t useful = p->batch * most_row_chunks / kMinChunksPerBlock;
  const int blocks = static_cast<int>(std::clamp<int64_t>(
      std::min<int64_t>(useful, multiprocessors), Mailbox::kMinBlocks, Mailbox::kMaxBlocks));
  uint32_t block_share = UINT32_MAX / blocks + 1;
  void* arguments[] = {const_cast<Problem*>(p), &block_share};
  FAIRLAP_TRY(cudaLaunchCooperativeKernel(draft, blocks, kThreads, arguments, 0, stream));
  return nullptr;
}

}  // namespace fairlap::ngram::fused
