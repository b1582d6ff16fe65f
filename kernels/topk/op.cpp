// The top-k ops, from their arguments to a problem. harness/fairlap/topk/ops.py declares them.
#include "../common/op.h"

#include "problem.h"

namespace fairlap::topk {
namespace {

constexpr Dtypes kFloats = {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16};
constexpr Dtypes kAnyDtype = {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kInt32,
                              Dtype::kInt64,   Dtype::kInt8,    Dtype::kInt16,    Dtype::kFloat64};
constexpr int kMaxWidth = 1 << 21;      // CUB's limit on a segment
constexpr int kMaxLoneWidth = 1 << 28;  // of a batch of one row, which cub::DeviceTopK can take
constexpr int kMaxPageBits = 30;

Problem problem_of(const Tensor& keys, bool may_be_lone = false) {
  if (keys.width > (may_be_lone && keys.rows() == 1 ? kMaxLoneWidth : kMaxWidth))
    refuse(keys.name, " is ", keys.width, " wide; the limit is ", kMaxWidth, " (2^21) keys a row",
           may_be_lone ? ", or 268,435,456 (2^28) in a batch of one" : "");
  Problem p{};
  p.keys = keys;
  p.key_type = keys.dtype;
  p.rows = at_most(INT32_MAX, keys.name, keys.rows(), " rows");
  p.lengths.limit = keys.width;
  return p;
}

void require_slots(int slots, std::initializer_list<Tensor> outputs) {
  for (const Tensor& out : outputs) {
    if (out && out.width < slots)
      refuse(out.name, " is too small: it has ", out.width, " slots a row, and needs ", slots);
  }
}

// CUB's builds change at powers of two, so this keeps a size's place among those.
int rounded(int size) {
  return (size & (size - 1)) == 0 ? size : INT32_MAX >> (__builtin_clz(size) - 1);
}

// The last step of every op: its rule for ties, and the fields of variant.py.
Problem finish(Problem p, const Arguments& a, Variant& variant) {
  const Transform& t = p.transform;
  p.tie_break = static_cast<TieBreak>(a.has("tie_break") ? a.integer("tie_break") + 1 : 0);
  // The default kernels serve every size and option. Only the others are built for more than that.
  const bool fits_native =
      p.key_type <= Dtype::kBfloat16 && p.lengths.limit <= kMaxWidth && p.k.limit <= kMaxNativeK;
  const bool names_impl = a.has("impl");
  const bool gets_default = !names_impl && (fits_native || a.device().device_type == kDLCPU);

  // A checkpoint selects again for its backward pass, and only those kernels repeat their slots.
  const bool must_repeat = !gets_default && !names_impl && a.torch().may_be_recomputed().is_true();
  const bool is_deterministic = a.flag("deterministic");
  const bool is_torch_deterministic = must_repeat || a.torch().is_deterministic().is_true();
  const bool is_any_asked = p.tie_break == TieBreak::kAny && !is_deterministic;
  if ((is_deterministic || is_torch_deterministic) && p.tie_break == TieBreak::kAny)
    p.tie_break = TieBreak::kSmallerIndex;
  constexpr const char* kTieBreaks[] = {nullptr, "smaller_index", "larger_index"};

  variant.set("key", info_of(p.key_type).name);
  variant.set("value_bytes", p.values_out.item_bytes);
  variant.set("indices", p.values.item_bytes == 0);
  variant.set("transform", p.keys_out.item_bytes == 0);
  variant.set("negative_nans", static_cast<int>(p.negative_nans));
  variant.set("derives_lengths", t.derives_lengths());
  variant.set("has_int64", p.lengths.per_row.is_int64 || p.k.per_row.is_int64 || t.has_int64());

  if (gets_default) return p;
  variant.set("width", rounded(p.lengths.limit));
  variant.set("k", rounded(p.k.limit));
  variant.set("largest", p.largest);
  variant.set("sorted", p.sorted);
  variant.set("tie_break", is_any_asked ? nullptr : kTieBreaks[static_cast<int>(p.tie_break)]);
  variant.set("deterministic", is_deterministic);
  variant.set("is_torch_deterministic", is_torch_deterministic);
  variant.set("padded", p.padded);
  variant.set("has_default_pads", p.padded && p.keys_out.item_bytes && !a.has("padding.key"));
  variant.set("has_starts", a.has("row_starts") || a.has("page_table_row_starts"));
  variant.set("has_raw_indices", t.indices_out.item_bytes > 0);
  variant.set("is_one_array", p.rows == 1 && !a.has("lengths") && !a.has_tensor("k"));
  return p;
}

uint64_t worst_key(Dtype dtype, bool largest) {
  const DtypeInfo& info = info_of(dtype);
  if (is_float(dtype)) return *float_bits({0, largest ? -INFINITY : INFINITY}, info);
  return largest ? ~info.max_integer() : info.max_integer();
}

void add_pads(const Arguments& a, const Tensor& keys, std::optional<Dtype> value_type, Problem& p) {
  if (a.has("padding.key")) {
    if (a.has("padding.value") != value_type.has_value())
      refuse("padding must be OutputPadding(key, value) for batched_topk, and OutputPadding(key) ",
             "for batched_topk_keys");
    p.padded = true;
    p.key_pad = a.item("padding.key", keys.dtype);
    if (value_type) p.value_pad = a.item("padding.value", *value_type);
  } else if (a.flag("is_new") && (a.has("lengths") || p.k.limit > keys.width)) {
    // New memory holds whatever an earlier tensor left there.
    p.padded = true;
    p.key_pad = worst_key(keys.dtype, p.largest);
    p.value_pad = -1;
    if (value_type && is_float(*value_type))
      p.value_pad = *float_bits(Number::of(-1), info_of(*value_type));
  }
}

Problem select(Arguments& a, Variant& variant, bool has_values) {
  const Tensor keys = a.matrix("keys", kAnyDtype), values = a.matrix("values", kAnyDtype);
  Problem p = problem_of(keys, true);
  if (values && (values.rows() != keys.rows() || values.width != keys.width)) {
    const int64_t shapes[] = {values.rows(), values.width, keys.rows(), keys.width};
    refuse("values has shape ", Shape{shapes, 2}, ", but keys ", Shape{shapes + 2, 2});
  }
  p.values = values;
  // The CPU's kernel treats values as a page table with a page for each key.
  p.transform.value_row_count = p.rows;
  p.transform.value_width = keys.width;
  p.lengths.per_row = with_rows_of(keys, a.column("lengths", kIntegers));
  p.largest = a.flag("largest");
  p.sorted = a.flag("sorted");

  p.k.per_row = with_rows_of(keys, a.column("k", kIntegers));
  if (a.has_tensor("k") && a.flag("is_new"))
    refuse("k must be an int, or a tensor with an out to give the output's width");
  if (!a.has_tensor("k")) p.k.limit = at_most(INT32_MAX, "k", std::max<int64_t>(a.integer("k"), 0));

  const Dtype value_type = values ? values.dtype : Dtype::kInt32;
  const std::string_view first_out = has_values ? "out[0]" : "out";
  a.allocate(first_out, {p.rows, p.k.limit}, keys.dtype);
  if (has_values) a.allocate("out[1]", {p.rows, p.k.limit}, value_type);
  const Tensor keys_out = with_rows_of(keys, a.matrix(first_out, {keys.dtype}));
  const Tensor values_out = with_rows_of(keys, a.matrix("out[1]", {value_type}));
  p.keys_out = keys_out;
  p.values_out = values_out;
  if (a.has_tensor("k"))
    p.k.limit = at_most(INT32_MAX, "k", std::max(keys_out.width, values_out.width));
  require_slots(p.k.limit, {keys_out, values_out});
  add_pads(a, keys, has_values ? std::optional(value_type) : std::nullopt, p);
  return finish(p, a, variant);
}

Problem batched_topk(Arguments& a, Variant& variant) {
  return select(a, variant, true);
}

Problem batched_topk_keys(Arguments& a, Variant& variant) {
  return select(a, variant, false);
}

// torch.topk's NaN order and int64 indices. drop_in.py passes only what `native` can take.
Problem topk(Arguments& a, Variant& variant) {
  Problem p = problem_of(a.flattened("input", kFloats));
  p.k.limit = a.integer("k");
  const DLTensor& input = a.begin()->tensor;
  at_most(Torch::kMaxDimensions, "input", input.ndim, "-dimensional");
  int64_t sizes[Torch::kMaxDimensions];
  *std::copy_n(input.shape, input.ndim - 1, sizes) = p.k.limit;
  a.allocate("values", Shape{sizes, input.ndim}, p.key_type);
  a.allocate("indices", Shape{sizes, input.ndim}, Dtype::kInt64);
  p.keys_out = a.flattened("values", {p.key_type});
  p.values_out = a.flattened("indices", {Dtype::kInt64});
  p.largest = a.flag("largest");
  p.sorted = a.flag("sorted");
  p.negative_nans = (1 << info_of(p.key_type).mantissa_bits) - 1;
  return finish(p, a, variant);
}

// Each row's length: its own, its end less its start, or a share of its request's.
void add_lengths(Arguments& a, const Tensor& keys, Problem& p) {
  Transform& t = p.transform;
  t.next_n = at_most(INT32_MAX, "next_n", a.integer("next_n", 1));
  t.compress_ratio = at_most(INT32_MAX, "compress_ratio", a.integer("compress_ratio", 1));
  if (t.derives_lengths() && !a.has("lengths")) refuse("next_n and compress_ratio need lengths");
  t.lengths_are_ends = a.has("row_ends");
  if (t.lengths_are_ends && a.has("lengths")) refuse("pass lengths or row_ends, not both");
  const Tensor lengths = a.column(t.lengths_are_ends ? "row_ends" : "lengths", kIntegers);
  if (t.next_n > 1 && lengths.rows() * t.next_n != keys.rows())
    refuse("lengths has ", lengths.rows(), " requests of next_n = ", t.next_n, " rows, but input ",
           "has ", keys.rows(), " rows");
  p.lengths.per_row = t.next_n > 1 ? lengths : with_rows_of(keys, lengths);
}

// What the two transforms share.
Problem transform(Arguments& a, const Tensor& keys) {
  Problem p = problem_of(keys);
  add_lengths(a, keys, p);
  p.transform.starts = with_rows_of(keys, a.column("row_starts", kIntegers));
  p.k.limit = at_most(INT32_MAX, "k", a.integer("k", 0));
  a.allocate("out", {p.rows, p.k.limit}, Dtype::kInt32);
  const Tensor out = with_rows_of(keys, a.matrix("out", {Dtype::kInt32}));
  const Tensor raw = with_rows_of(keys, a.matrix("out_raw_indices", {Dtype::kInt32}));
  p.values_out = out;
  p.transform.indices_out = raw;
  require_slots(p.k.limit, {out, raw});
  p.largest = p.padded = true;
  p.value_pad = -1;
  return p;
}

Problem top_k_ragged_transform(Arguments& a, Variant& variant) {
  const Tensor keys = a.matrix("input", kFloats);
  Problem p = transform(a, keys);
  p.transform.offsets = with_rows_of(keys, a.column("offsets", kIntegers));
  return finish(p, a, variant);
}

Problem top_k_page_table_transform(Arguments& a, Variant& variant) {
  const Tensor keys = a.matrix("input", kFloats);
  Problem p = transform(a, keys);
  Transform& t = p.transform;

  const Tensor table = a.matrix("src_page_table", {Dtype::kInt32});
  p.values = table;
  t.value_row_count = nearest_int32(table.rows());
  t.value_width = nearest_int32(table.width);
  t.value_rows = with_rows_of(keys, a.column("row_to_batch", kIntegers));
  if (!a.has("row_to_batch") && table.rows() < keys.rows() / t.next_n)
    refuse("src_page_table has ", table.rows(), " rows, but input needs ", keys.rows() / t.next_n,
           "; pass row_to_batch");

  const int64_t page_size = a.integer("page_size", 1);
  t.page_bits = __builtin_ctzll(page_size);
  if (page_size >> t.page_bits != 1 || t.page_bits > kMaxPageBits)
    refuse("page_size must be a power of two up to 2^30, not ", a.number("page_size"));
  const Tensor table_starts = with_rows_of(keys, a.column("page_table_row_starts", kIntegers));
  if (!table_starts && page_size > 1 && a.has("row_starts"))
    refuse("with page_size over 1, row_starts needs page_table_row_starts: the first counts ",
           "scores, and the second pages");
  t.value_starts = table_starts ? table_starts : t.starts;
  return finish(p, a, variant);
}

}  // namespace

FAIRLAP_OP(batched_topk)
FAIRLAP_OP(batched_topk_keys)
FAIRLAP_OP(topk)
FAIRLAP_OP(top_k_ragged_transform)
FAIRLAP_OP(top_k_page_table_transform)

}  // namespace fairlap::topk
