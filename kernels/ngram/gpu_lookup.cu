// prompt_lookup in one launch, on the search core of fused/chunk.cuh.
//
// With no budget, rows are independent. Where a block can get through the widest possible row in a
// few loads, each row has one, and blocks never communicate. Wider rows are shared out by their
// true lengths, as fused/by_chunk.cuh does for FastDeploy's ops, so padding costs nothing.
#include "../cuda_status.cuh"
#include "fused/by_chunk.cuh"
#include "lookup.h"

namespace fairlap::ngram::fused {
namespace {

template <class P>
__global__ void __launch_bounds__(kThreads, 1) draft_by_row(const P p, const int prefetched_lines) {
  __shared__ Best best;
  // Memory would idle until the length arrives.
  if (threadIdx.x < prefetched_lines)
    prefetch(p.prompts[blockIdx.x] + threadIdx.x * kLineTokens<P>);
  const auto row = load_row(p, blockIdx.x);
  if (threadIdx.x == 0) best = {};
  __syncthreads();

  const int chunks = row.cap > 0 ? count_chunks<P>(row.text, kPrompt) : 0;
  int chunk = threadIdx.x / kWarpSize;
  while (chunk < chunks && search_chunk(p, row.text, chunk, best)) chunk += blockDim.x / kWarpSize;
  __syncthreads();

  const auto draft = draft_after(p, row, Match{best.key});
  if (threadIdx.x == 0) p.counts[blockIdx.x] = draft.requested;
#pragma unroll 1
  for (unsigned slot = threadIdx.x; slot < p.draft_tokens.width; slot += blockDim.x) {
    p.draft_tokens[blockIdx.x][slot] = slot < draft.requested ? __ldg(draft.tokens + slot) : p.pad;
  }
}

template <class P>
int most_chunks_in_row(const P& p) {
  return std::max(p.prompts.width - 2, 0) / kChunkTokens<P> + 1;
}

// Up to this, `launch_for` always launches by row, whatever the batch and the GPU.
constexpr int kChunksAlwaysByRow =
    std::min(kMostChunksPerLoneRow, kMostChunksPerRowWarp* kMostWarpsPerQueuedRow);

template <class P>
cudaError_t launch_for(const P& p, int multiprocessors, cudaStream_t stream) {
  const int row_chunks = most_chunks_in_row(p);
  // As many warps a row as leave every row resident at once, and more if the rows need them.
  const int resident = kWarps / ((p.batch - 1) / multiprocessors + 1);
  const int needed = (row_chunks - 1) / kMostChunksPerRowWarp + 1;
  const int warps = std::min(std::max(resident, needed), row_chunks);
  const bool leaves_most_idle = p.batch < multiprocessors / 4 && row_chunks > kMostChunksPerLoneRow;
  if (leaves_most_idle || needed > std::max(resident, kMostWarpsPerQueuedRow)) {
    return launch_by_chunk(p, row_chunks, multiprocessors, stream);
  }
  const int row_lines = (p.prompts.width + kLineTokens<P> - 1) / kLineTokens<P>;
  const int lines = std::min(row_lines, kLinesPrefetchedInPlan * multiprocessors / p.batch);
  draft_by_row<<<p.batch, warps * kWarpSize, 0, stream>>>(p, lines);
  return cudaGetLastError();
}

template <class T>
const char* launch(const Lookup<T>& p, cudaStream_t stream) {
  if (p.batch == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(&multiprocessors));
  FAIRLAP_TRY(with_pattern_type(
      p, [&](const auto& call) { return launch_for(call, multiprocessors, stream); }));
  return nullptr;
}

}  // namespace

extern "C" {

// Only draft_by_chunk uses scratch. Both token types have one layout, and int64 gives the most
// chunks.
int64_t fairlap_ngram_scratch_bytes(const Lookup<int64_t>* p) {
  return most_chunks_in_row(*p) > kChunksAlwaysByRow ? kScratchBytes : 0;
}
const char* fairlap_lookup_int32_gpu_fused(const Lookup<int32_t>* p, cudaStream_t stream) {
  return launch(*p, stream);
}
const char* fairlap_lookup_int64_gpu_fused(const Lookup<int64_t>* p, cudaStream_t stream) {
  return launch(*p, stream);
}

}  // extern "C"

}  // namespace fairlap::ngram::fused
