// An exact, padded, unsorted top-k of 16- and 32-bit floats, for k up to 2048, in one launch.
//
// The host knows only the width, which picks a kernel: native/held_rows.cuh up to 8192 keys, and
// native/long_rows.cuh past that. Each row then takes the cheapest path for its own length.
// Neither uses global scratch, so calls on different streams share nothing.
//
// harness/fairlap/topk/native.py sets the macros.
#include <algorithm>

#include "../cuda_status.cuh"
#include "native/held_rows.cuh"
#include "native/long_rows.cuh"

#ifndef TOPK_KEY_BITS
#define TOPK_KEY_BITS int32_t
#define TOPK_NEGATIVE_NANS 0
#define TOPK_VALUE_BITS int32_t
#define TOPK_GATHERS false
#define TOPK_IS_TRANSFORM false
#endif

namespace fairlap::topk::native {
namespace {

using ThisRow =
    Row<Order<TOPK_KEY_BITS, TOPK_NEGATIVE_NANS>, TOPK_VALUE_BITS, TOPK_GATHERS, TOPK_IS_TRANSFORM>;
constexpr bool kHasClusters = std::min({__CUDA_ARCH_LIST__}) >= 900;

// For each of the blocks that share a row.
int lines_to_prefetch(const Problem& p, int blocks = 1) {
  const int row_lines = (p.lengths.limit + ThisRow::kLineKeys - 1) / ThisRow::kLineKeys;
  const int lines = std::min(row_lines, kLinesPrefetchedBlind / p.rows);
  return p.transform.starts.data ? 0 : (lines + blocks - 1) / blocks;
}

template <class Shape>
cudaError_t launch_held(const Problem& p, cudaStream_t stream) {
  const int blocks = (p.rows - 1) / Shape::kTeamsPerBlock + 1;
  select_held_rows<Shape, ThisRow>
      <<<blocks, dim3(Shape::kThreads, Shape::kTeamsPerBlock), 0, stream>>>(p,
                                                                            lines_to_prefetch(p));
  return cudaGetLastError();
}

cudaError_t launch_long(const Problem& p, int multiprocessors, cudaStream_t stream) {
  const int fitting = std::max(std::min(multiprocessors / p.rows, kPackingBlocksPerRow),
                               multiprocessors * kClusteredPercent / 100 / p.rows);
  const int useful =
      std::min(p.lengths.limit / kLeastKeysPerBlock, kHasClusters ? kMostBlocksPerRow : 1);
  const unsigned crew = std::max(std::min(fitting, useful), 1);

  const auto kernel =
      crew > 1 ? select_long_rows<ThisRow, kHasClusters> : select_long_rows<ThisRow, false>;
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {crew, 1, 1};
  const dim3 grid = crew > 1 ? dim3(crew, p.rows) : dim3(p.rows);
  const cudaLaunchConfig_t config{
      grid, LongShape::kThreads, sizeof(LongStorage), stream, &cluster, crew > 1};
  return cudaLaunchKernelEx(&config, kernel, p, lines_to_prefetch(p, crew));
}

cudaError_t launch(const Problem& p, int multiprocessors, cudaStream_t stream) {
  // A team also writes k slots, however narrow the row.
  const int span = std::max(p.lengths.limit, p.k.limit);
  const bool is_few = p.rows <= kRowsForLargerTeam * multiprocessors;
  if (span <= Upto256::kKeys && !is_few) return launch_held<Upto256>(p, stream);
  if (span <= (is_few ? Upto256::kKeys : Upto1024::kKeys)) return launch_held<Upto1024>(p, stream);
  if (span <= Upto2048::kKeys) return launch_held<Upto2048>(p, stream);
  if (span <= Upto4096::kKeys && !is_few) return launch_held<Upto4096>(p, stream);
  if (span <= Upto8192::kKeys) return launch_held<Upto8192>(p, stream);
  return launch_long(p, multiprocessors, stream);
}

}  // namespace

// On each device, before its first launch.
extern "C" const char* fairlap_topk_native_set_up(void*, cudaStream_t) {
  constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  FAIRLAP_TRY(cudaFuncSetAttribute(select_long_rows<ThisRow, false>, kLimit, sizeof(LongStorage)));
  FAIRLAP_TRY(
      cudaFuncSetAttribute(select_long_rows<ThisRow, kHasClusters>, kLimit, sizeof(LongStorage)));
  return nullptr;
}

extern "C" const char* fairlap_topk_native(const Problem* p, cudaStream_t stream) {
  if (p->k.limit > kMaxK) return "k is over 2048";
  if (p->rows == 0 || p->k.limit == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(&multiprocessors));
  FAIRLAP_TRY(launch(*p, multiprocessors, stream));
  return nullptr;
}

}  // namespace fairlap::topk::native
