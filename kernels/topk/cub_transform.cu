// The sparse-attention transforms on fairlap::DeviceBatchedTopK. The keys are discarded. The values
// are the columns, which are translated as they are written, so that only k table entries are read.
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

constexpr int32_t kPad = -1;

struct Translate {
  int32_t *out, *indices_out;
  const int32_t* pages;
  Window window;
  Transform transform;

  __device__ void operator()(int32_t slot, int32_t column) const {
    const int32_t index = column == kPad ? kPad : window.shifted(column);
    const bool has_page = !TOPK_INDICES && column != kPad;
    out[slot] = has_page ? transform.place_in(pages[index >> transform.page_bits], index) : index;
    if (!TOPK_INDICES && transform.indices_out.item_bytes) indices_out[slot] = index;
  }
};

struct SlotsOf {
  Problem p;
  __host__ __device__ auto operator()(int32_t row) const {
    const Window window = p.window(row);
    const Translate translate{
        p.values_out.row<int32_t>(row), p.transform.indices_out.row<int32_t>(row),
        p.values.row<const int32_t>(window.value_row) + window.value_start, window, p.transform};
    return cuda::make_tabulate_output_iterator(translate, int32_t{0});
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
      cuda::make_transform_iterator(from_zero, SlotsOf{*p}), lengths, per_segment<TOPK_MAX_K>(p->k),
      p->rows, environment(stream, OutputPadding(Key{}, kPad))));
  return nullptr;
}

}  // namespace fairlap::topk
