// FastDeploy's three ops in one launch. fused/by_chunk.cuh says how.
#include "../common/cuda_status.cuh"
#include "fused/by_chunk.cuh"
#include "problem.h"

namespace fairlap::ngram::fused {

extern "C" const char* fairlap_ngram_gpu_fused(Problem* p, cudaStream_t stream) {
  if (p->scratch.ask_for(kScratchBytes) || p->batch == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(stream, &multiprocessors));
  const int row_chunks = (p->prompts.width + p->generated.width) / kChunkTokens<Problem> + 2;
  const auto launch = [&](const auto& call) {
    return launch_by_chunk(call, row_chunks, multiprocessors, stream);
  };
  FAIRLAP_TRY(p->pads_to_max ? with_pattern_type(PaddedToMax{*p}, launch)
                             : with_pattern_type(*p, launch));
  return nullptr;
}

}  // namespace fairlap::ngram::fused
