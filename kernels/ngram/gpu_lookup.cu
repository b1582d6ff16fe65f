// prompt_lookup in one launch, by one of three kernels on the search core of fused/chunk.cuh.
//
// Narrow rows get a block each, and a few wider ones a cluster each (by_row.cuh). Other rows are
// divided among the blocks by their true lengths, so that padding costs nothing (by_chunk.cuh). A
// corpus needs with_corpus.cuh.
#include "../common/cuda_status.cuh"
#include "fused/by_chunk.cuh"
#include "fused/by_row.cuh"
#include "fused/with_corpus.cuh"
#include "lookup_options.h"

namespace fairlap::ngram::fused {
namespace {

template <class P>
int max_chunks_in_row(const P& p) {
  return std::max(p.prompts.width - 2, 0) / kChunkTokens<P> + 1;
}

// Up to this, `launch_for` always launches by row, whatever the batch and the GPU.
constexpr int kChunksAlwaysByRow =
    std::min(kMaxChunksPerLoneRow, kMaxChunksPerRowWarp* kMaxWarpsPerQueuedRow);

template <class P>
cudaError_t launch_for(const P& p, cudaStream_t stream) {
  constexpr auto kClusterKernel = draft_by_row<P, kIsBuiltForSm90>;
  const Partition* gpu;
  FAIRLAP_PASS_ON(once_per_context(stream, &gpu, [&](Partition& gpu) {
    return gpu.measure(stream, kClusterKernel, kThreads, 0);
  }));
  const int row_chunks = max_chunks_in_row(p), multiprocessors = gpu->multiprocessors;
  if constexpr (P::kHasOptions) {
    if (p.options.corpus) return launch_with_corpus(p, row_chunks, multiprocessors, stream);
  }
  const int row_lines = (p.prompts.width + kLineTokens<P> - 1) / kLineTokens<P>;
  const int lines = std::min(row_lines, kLinesPrefetchedInPlan * multiprocessors / p.batch);
  const int blocks = gpu->largest_cluster(p.batch, row_chunks / kMinChunksPerBlock);
  const int block_chunks = (row_chunks - 1) / blocks + 1;
  if (blocks > 1 && row_chunks >= kMinChunksPerCluster && block_chunks <= kWarps) {
    return Launch(dim3(blocks, p.batch), block_chunks * kWarpSize, 0, stream)
        .in_clusters()(kClusterKernel, p, lines);
  }
  // As many warps per row as leave every row resident at once, and more if the rows need them.
  const int resident = kWarps / ((p.batch - 1) / multiprocessors + 1);
  const int needed = (row_chunks - 1) / kMaxChunksPerRowWarp + 1;
  const int warps = std::min(std::max(resident, needed), row_chunks);
  const bool leaves_most_idle = p.batch < multiprocessors / 4 && row_chunks > kMaxChunksPerLoneRow;
  if (leaves_most_idle || needed > std::max(resident, kMaxWarpsPerQueuedRow)) {
    return launch_by_chunk(p, row_chunks, multiprocessors, stream);
  }
  return Launch(p.batch, warps * kWarpSize, 0, stream)(draft_by_row<P, false>, p, lines);
}

template <class T>
const char* launch(LookupCall<T>& call, cudaStream_t stream) {
  const bool is_by_row =
      !call.options.corpus && max_chunks_in_row(call.lookup) <= kChunksAlwaysByRow;
  if (call.scratch.ask_for(is_by_row ? 0 : kScratchBytes)) return nullptr;
  call.lookup.scratch.data = call.scratch.data;
  if (call.lookup.batch == 0) return nullptr;
  const auto launch_as = [&](const auto& p) { return launch_for(p, stream); };
  const WithOptions<T> with_options{call.lookup, call.options};
  const Converting<T> converting{with_options, call.conversion};
  FAIRLAP_TRY(call.conversion.is_needed ? with_pattern_type(converting, launch_as)
              : call.options.any_given  ? with_pattern_type(with_options, launch_as)
                                        : with_pattern_type(call.lookup, launch_as));
  return nullptr;
}

}  // namespace

extern "C" {

const char* fairlap_lookup_int32_gpu_fused(LookupCall<int32_t>* p, cudaStream_t stream) {
  return launch(*p, stream);
}
const char* fairlap_lookup_int64_gpu_fused(LookupCall<int64_t>* p, cudaStream_t stream) {
  return launch(*p, stream);
}

}  // extern "C"

}  // namespace fairlap::ngram::fused
