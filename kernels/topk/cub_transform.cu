// The sparse-attention transforms on fairlap::DeviceBatchedTopK. The keys are discarded, and the
// values count from the row's offset. With a page table they are translated as they are written,
// so that only k entries are read.
#include "cub_variant.cuh"
#include "device_batched_topk.cuh"

namespace fairlap::topk {
namespace {

constexpr bool kHasTable = !TOPK_INDICES;
constexpr uint32_t kPad = -1;

// CUB evaluates these iterators again for each key that it selects. So a call without starts gets
// a build that knows it.
__host__ __device__ Window window_of(Problem p, int32_t row) {
  if (!TOPK_HAS_STARTS) p.transform.starts = p.transform.value_starts = {};
  return p.window<true, kHasTable>(row);
}

struct KeysOf {
  Problem p;
  __host__ __device__ const Key* operator()(int32_t row) const {
    return p.keys.row<const Key>(row) + window_of(p, row).start;
  }
};

struct LengthOf {
  Problem p;
  __host__ __device__ int32_t operator()(int32_t row) const { return window_of(p, row).length; }
};

struct IndicesOf {
  Problem p;
  __host__ __device__ auto operator()(int32_t row) const {
    return cuda::counting_iterator<uint32_t>(window_of(p, row).offset);
  }
};

struct Translate {
  int32_t *out, *indices_out;
  const int32_t* pages;
  Transform transform;

  __device__ void operator()(int32_t slot, uint32_t index) const {
    out[slot] =
        index == kPad ? kPad : transform.place_in(pages[index >> transform.page_bits], index);
    if (TOPK_HAS_RAW_INDICES) indices_out[slot] = index;
  }
};

struct SlotsOf {
  Problem p;
  __host__ __device__ auto operator()(int32_t row) const {
#if !TOPK_INDICES
    const Window window = window_of(p, row);
    const Translate translate{
        p.values_out.row<int32_t>(row), p.transform.indices_out.row<int32_t>(row),
        p.values.row<const int32_t>(window.value_row) + window.value_start, p.transform};
    return cuda::make_tabulate_output_iterator(translate, int32_t{0});
#else
    return p.values_out.row<uint32_t>(row);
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
      p->scratch.data, p->scratch.bytes, cuda::make_transform_iterator(from_zero, KeysOf{*p}),
      cuda::make_constant_iterator(cuda::make_discard_iterator()),
      cuda::make_transform_iterator(from_zero, IndicesOf{*p}),
      cuda::make_transform_iterator(from_zero, SlotsOf{*p}), lengths, k_argument(*p), p->rows,
      environment(stream, OutputPadding(Key{}, kPad))));
  return nullptr;
}

}  // namespace fairlap::topk
