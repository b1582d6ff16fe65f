// The part of a GPU that a stream runs on: all of it, or the multiprocessors of a green context.
#pragma once

#include <cuda.h>

#include <unordered_map>

#include "cuda_status.cuh"
#include "launch.cuh"

// Nothing links to the driver, so that a library also loads where there is none.
#define FAIRLAP_DRIVER_CALL(name, ...)                                                      \
  [&] {                                                                                     \
    static const auto function = reinterpret_cast<decltype(&name)>(driver_function(#name)); \
    return function ? cudaError_t(function(__VA_ARGS__)) : cudaErrorInsufficientDriver;     \
  }()

namespace fairlap {

inline void* driver_function(const char* name) {
  constexpr int kVersion = 12040;  // the first with green contexts
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault);
  return function;
}

inline cudaError_t context_of(cudaStream_t stream, CUcontext* context) {
  const auto ask = [&] { return FAIRLAP_DRIVER_CALL(cuStreamGetCtx, stream, context); };
  if (ask() == cudaSuccess) return cudaSuccess;
  // The default stream of a new thread has no context until the runtime gives it one.
  FAIRLAP_PASS_ON(cudaFree(nullptr));
  return ask();
}

// Points `facts` at what `find` says of the stream's context. Asking the driver is slow, so
// each thread does it once.
template <class Facts, class Find>
cudaError_t once_per_context(cudaStream_t stream, const Facts** facts, Find find) {
  thread_local std::unordered_map<unsigned long long, Facts> known;
  CUcontext context;
  unsigned long long id;  // unlike a context's address, it is never used again
  FAIRLAP_PASS_ON(context_of(stream, &context));
  FAIRLAP_PASS_ON(FAIRLAP_DRIVER_CALL(cuCtxGetId, context, &id));
  auto entry = known.find(id);
  if (entry == known.end()) {
    Facts found;
    FAIRLAP_PASS_ON(find(found));
    entry = known.emplace(id, found).first;
  }
  *facts = &entry->second;
  return cudaSuccess;
}

inline cudaError_t count_multiprocessors(cudaStream_t stream, int* count) {
  const CUdevResource* resource;
  FAIRLAP_PASS_ON(once_per_context(stream, &resource, [&](CUdevResource& found) {
    CUcontext context;
    FAIRLAP_PASS_ON(context_of(stream, &context));
    return FAIRLAP_DRIVER_CALL(cuCtxGetDevResource, context, &found, CU_DEV_RESOURCE_TYPE_SM);
  }));
  *count = resource->sm.smCount;
  return cudaSuccess;
}

struct Partition {
  int multiprocessors;
  // By size, how many clusters run at once if each block has a multiprocessor to itself.
  int resident_clusters[kMaxClusterBlocks + 1];

  // The most blocks, up to `wanted`, that each of `count` clusters can have with all resident.
  int largest_cluster(int count, int wanted) const {
    int blocks = std::clamp(wanted, 1, kMaxClusterBlocks);
    while (blocks > 1 && resident_clusters[blocks] < count) --blocks;
    return blocks;
  }

  // A block of `kernel` with these threads and shared memory must fill a multiprocessor.
  template <class Kernel>
  cudaError_t measure(cudaStream_t stream, Kernel kernel, int threads, size_t shared_bytes) {
    *this = {};
    FAIRLAP_PASS_ON(count_multiprocessors(stream, &multiprocessors));
    FAIRLAP_PASS_ON(allow_large_clusters(kernel));
    int largest = 1;
    const Launch one_block(1, threads, shared_bytes, stream);
    if (kIsBuiltForSm90)
      FAIRLAP_PASS_ON(cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &one_block));
    for (int blocks = 2; blocks <= std::min(largest, kMaxClusterBlocks); ++blocks) {
      Launch one_cluster(blocks, threads, shared_bytes, stream);
      FAIRLAP_PASS_ON(cudaOccupancyMaxActiveClusters(resident_clusters + blocks, kernel,
                                                     &one_cluster.in_clusters()));
    }
    return cudaSuccess;
  }
};

}  // namespace fairlap
