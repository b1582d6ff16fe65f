// FastDeploy's three ops in one launch. fused/by_chunk.cuh says how.
#include "../cuda_status.cuh"
#include "fused/by_chunk.cuh"
#include "problem.h"

namespace fairlap::ngram::fused {

extern "C" int64_t fairlap_ngram_scratch_bytes(const Problem*) {
  return kScratchBytes;
}

extern "C" const char* fairlap_ngram_gpu_fused(const Problem* p, cudaStream_t stream) {
  if (p->batch == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(&multiprocessors));
  const int row_chunks = (p->prompts.width + p->generated.width) / kChunkTokens<Problem> + 2;
  FAIRLAP_TRY(with_pattern_type(*p, [&](const auto& call) {
    return launch_by_chunk(call, row_chunks, multiprocessors, stream);
  }));
  return nullptr;
}

}  // namespace fairlap::ngram::fused
