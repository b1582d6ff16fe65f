// The sparse-attention transforms on fairlap::DeviceBatchedTopK. The keys are discarded, and the
// output iterator translates each index, so the page table is read only for the selected keys.
#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {
namespace {

constexpr int32_t kPad = -1;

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

struct Translate {
  const int32_t* pages;  // null in the ragged transform
  Window window;
  __device__ int32_t operator()(int32_t column) const {
    return column == kPad ? kPad : pages ? __ldg(pages + column) : window.shifted(column);
  }
};

struct OutputOf {
  Problem p;
  __host__ __device__ auto operator()(int32_t row) const {
    const Window window = p.window(row);
    const int32_t* pages = p.values.row<const int32_t>(window.value_row) + window.start;
    return cuda::make_transform_output_iterator(
        p.values_out.row<int32_t>(row), Translate{p.values.item_bytes ? pages : nullptr, window});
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
      cuda::make_constant_iterator(from_zero),
      cuda::make_transform_iterator(from_zero, OutputOf{*p}), lengths,
      per_segment<TOPK_MAX_K>(p->k), p->rows, environment(stream, OutputPadding(Key{}, kPad))));
  return nullptr;
}

}  // namespace fairlap::topk
