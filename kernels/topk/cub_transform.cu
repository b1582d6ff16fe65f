// The sparse-attention transforms on fairlap::DeviceBatchedTopK. The keys are discarded, and the
// values are the translated indices: a count from the row's offset, or its part of the page table.
#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {
namespace {

struct KeysOf {
  Problem p;
  __host__ __device__ const Key* operator()(int32_t row) const {
    return p.keys.row<const Key>(row) + p.window(row).start;
  }
};

struct LengthOf {
  Problem p;
  __host__ __device__ int32_t operator()(int32_t row) const { return p.window(row).length; }
};

struct ValuesOf {
  Problem p;
  __host__ __device__ auto operator()(int32_t row) const {
#if TOPK_INDICES
    return cuda::counting_iterator<int32_t>(p.transform.offsets.at(row, 0));
#else
    const Window window = p.window(row);
    return p.values.row<const int32_t>(window.value_row) + window.start;
#endif
  }
};

}  // namespace

extern "C" const char* fairlap_topk_cub_transform(Problem* p, cudaStream_t stream) {
  const cuda::counting_iterator<int32_t> from_zero(0);
  const cuda::args::deferred_sequence lengths{
      cuda::make_transform_iterator(from_zero, LengthOf{*p}),
      cuda::args::bounds<0, TOPK_MAX_WIDTH>(), cuda::args::bounds(0, p->lengths.limit)};
  FAIRLAP_TRY(DeviceBatchedTopK::MaxPairs(
      p->scratch, p->scratch_bytes, cuda::make_transform_iterator(from_zero, KeysOf{*p}),
      cuda::make_constant_iterator(cuda::make_discard_iterator()),
      cuda::make_transform_iterator(from_zero, ValuesOf{*p}), segments<int32_t>(p->values_out),
      lengths, per_segment<TOPK_MAX_K>(p->k), p->rows,
      environment(stream, OutputPadding(Key{}, -1))));
  return nullptr;
}

}  // namespace fairlap::topk
