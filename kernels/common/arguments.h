// The arguments of a Python call, by name, for an op.cpp to check. Every refusal names one.
#pragma once

#include "values.h"
// That must come first.
#include "overlap.h"
#include "refusal.h"

namespace fairlap {

using Dtypes = std::initializer_list<Dtype>;
constexpr Dtypes kIntegers = {Dtype::kInt32, Dtype::kInt64};

// A checked tensor, which converts to whichever view a kernel wants. An absent one is all zeros.
struct Tensor {
  std::string_view name;
  Footprint memory;
  int64_t width;
  Dtype dtype;

  explicit operator bool() const { return !name.empty(); }
  int64_t rows() const { return memory.rows; }

  template <class T>
  operator Column<T>() const {
    return {{static_cast<T*>(memory.data), memory.stride}};
  }
  template <class T>
  operator Matrix<T>() const {
    return {{static_cast<T*>(memory.data), memory.stride}, static_cast<int32_t>(width)};
  }
  operator IntColumn() const { return {{memory.data, memory.stride}, dtype == Dtype::kInt64}; }
  operator AnyMatrix() const { return {{memory.data, memory.stride}, *this ? bytes_of(dtype) : 0}; }
};

class Arguments {
 public:
  static constexpr int kMaxCount = 24;

  Arguments(const Torch& torch, const std::vector<Parameter>& parameters)
      : torch_(torch), parameters_(parameters) {}

  // As Value::read. The parameters past `count` are results, which the op is to allocate.
  bool read(PyObject* const* given, size_t count) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const bool is_read = values_[i].read(torch_, parameters_[i], i < count ? given[i] : Py_None);
      if (!is_read && i < count) return false;
    }
    return true;
  }

  const Value* begin() const { return values_; }
  const Value* end() const { return values_ + parameters_.size(); }
  const Torch& torch() const { return torch_; }
  DLDevice device() const { return values_[0].tensor.device; }

  bool has(std::string_view name) const { return find(name); }
  bool has_tensor(std::string_view name) const { return has(name) && find(name)->is_tensor; }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  Number number(std::string_view name) const {
    if (!has(name)) refuse_type(name, " must be a number, not None");
    return find(name)->number;
  }

  // A choice among strings is its index. An absent argument is 0.
  int64_t integer(std::string_view name, int64_t min = INT64_MIN) const {
    const Value* value = find(name);
    if (value && value->number.integer < min)
      refuse(name, " must be at least ", min, ", not ", value->number);
    return value ? value->number.integer : 0;
  }

  // Copies the items, and returns how many there are.
  int list(std::string_view name, int64_t* items) const {
    if (has(name)) std::copy_n(find(name)->items, integer(name), items);
    return integer(name);
  }

  // The bits of a number, as an item of `dtype`.
  uint64_t item(std::string_view name, Dtype dtype) const {
    const DtypeInfo& info = info_of(dtype);
    const Number given = number(name);
    if (const auto bits = is_float(dtype) ? float_bits(given, info) : integer_bits(given, info))
      return *bits;
    if (is_float(dtype))
      refuse(name, " is ", given, ", but ", dtype, " holds only magnitudes from ", info.smallest(),
             " to ", info.largest(), ", zero and infinity");
    refuse(name, " is ", given, ", but ", dtype, " holds only whole numbers from ",
           ~info.max_integer(), " to ", info.max_integer());
  }

  // Gives a result a new tensor, unless the caller passed one.
  void allocate(std::string_view name, Shape shape, Dtype dtype) {
    if (has(name)) return;
    size_t place = parameters_.size() - 1;
    while (parameters_[place].label != name) --place;
    Object& tensor = allocated_[parameters_.size() - 1 - place];
    tensor = torch_.empty(shape.sizes, shape.count, dtype, device());
    values_[place].object = tensor.get();
    if (!values_[place].view(torch_)) throw PythonError{};
  }
  void allocate(std::string_view name, std::initializer_list<int64_t> shape, Dtype dtype) {
    allocate(name, Shape{shape.begin(), static_cast<int>(shape.size())}, dtype);
  }

  Tensor column(std::string_view name, Dtypes dtypes) {
    return view(name, dtypes, [&](const DLTensor& t) {
      if (t.ndim != 1 && (t.ndim != 2 || t.shape[1] != 1))
        refuse(name, " must have shape [rows] or [rows, 1], not ", Shape{t.shape, t.ndim});
      return Extents{t.shape[0], t.strides[0], 1};
    });
  }

  Tensor matrix(std::string_view name, Dtypes dtypes) {
    return view(name, dtypes, [&](const DLTensor& t) {
      if (t.ndim != 2) refuse(name, " must have shape [rows, width], not ", Shape{t.shape, t.ndim});
      if (t.shape[0] > 0 && t.shape[1] > 1 && t.strides[1] != 1)
        refuse(name, " must have adjacent items in a row; only rows may be strided");
      return Extents{t.shape[0], t.strides[0], t.shape[1]};
    });
  }

  // A matrix, or a contiguous tensor whose leading dimensions together are its rows.
  Tensor flattened(std::string_view name, Dtypes dtypes) {
    return view(name, dtypes, [](const DLTensor& t) {
      const int64_t width = t.shape[t.ndim - 1];
      int64_t rows = 1;
      for (int i = 0; i < t.ndim - 1; ++i) rows *= t.shape[i];
      return Extents{rows, t.ndim == 2 ? t.strides[0] : width, width};
    });
  }

  // No output may share an element with any tensor, itself included.
  void refuse_overlap() const {
    for (const Viewed* out = viewed_; out < viewed_ + viewed_count_; ++out) {
      if (!out->parameter->is_written) continue;
      const std::string& name = out->parameter->label;
      if (overlaps_itself(out->memory)) refuse(name, " is written in place, but its rows overlap");
      for (const Viewed* other = viewed_; other < viewed_ + viewed_count_; ++other) {
        if (other != out && overlap(out->memory, other->memory))
          refuse(name, " is written in place, but overlaps ", other->parameter->label);
      }
    }
  }

 private:
  struct Extents {
    int64_t rows, stride, width;  // in items
  };
  struct Viewed {
    const Parameter* parameter;
    Footprint memory;
  };

  // Two parameters share a name where an argument may be an int or a tensor.
  const Value* find(std::string_view name) const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (values_[i].object && parameters_[i].label == name) return values_ + i;
    }
    return nullptr;
  }

  template <class Measure>
  Tensor view(std::string_view name, Dtypes dtypes, Measure measure) {
    const Value* value = find(name);
    if (!value || !value->is_tensor) return {};
    const DLTensor& t = value->tensor;
    const Dtype* dtype = std::find_if(dtypes.begin(), dtypes.end(), [&](Dtype one) {
      return t.dtype.code == info_of(one).code && t.dtype.bits == 8 * bytes_of(one);
    });
    if (dtype == dtypes.end()) refuse_type(name, " must be ", dtypes, ", not ", t.dtype);
    const auto [rows, stride, width] = measure(t);
    const int bytes = bytes_of(*dtype);
    const bool is_empty = rows == 0 || width == 0;
    if ((t.device.device_type != kDLCPU && t.device.device_type != kDLCUDA) ||
        (!t.data && !is_empty))
      refuse(name, " must be a dense tensor on the CPU or a CUDA device");
    char* const data = is_empty ? nullptr : static_cast<char*>(t.data) + t.byte_offset;
    if (reinterpret_cast<uintptr_t>(data) % bytes)
      refuse(name, " must start at a multiple of ", bytes, " bytes");
    if (t.device.device_type != device().device_type || t.device.device_id != device().device_id)
      refuse(name, " is on ", t.device, ", but ", parameters_[0].label, " is on ", device());

    const Footprint memory{data, rows, stride * bytes, width * bytes};
    viewed_[viewed_count_++] = {&parameters_[value - values_], memory};
    return {name, memory, width, *dtype};
  }

  const Torch& torch_;
  const std::vector<Parameter>& parameters_;
  Value values_[kMaxCount];
  Object allocated_[2];
  Viewed viewed_[kMaxCount];
  int viewed_count_ = 0;
};

// Passes `tensor` on if it is absent, or has as many rows as `first`.
inline Tensor with_rows_of(const Tensor& first, const Tensor& tensor) {
  if (tensor && tensor.rows() != first.rows())
    refuse(tensor.name, " has ", tensor.rows(), " rows, but ", first.name, " has ", first.rows());
  return tensor;
}

inline int32_t at_most(int32_t limit, std::string_view name, int64_t count, const char* unit = "") {
  if (count == INT64_MAX) refuse(name, " is too large; the limit is ", limit);  // as any larger is
  if (count > limit) refuse(name, " is ", count, unit, "; the limit is ", limit);
  return count;
}

}  // namespace fairlap
