// The fast path of a plain call such as batched_topk(keys, k). It knows no op, and no rule.
//
// Python validates the first calls with given shapes, dtypes and options, and stores a *plan* under
// a key made of those (harness/fairlap/binding/plans.py). For a later call this file makes the key,
// finds the plan, allocates the outputs, fills in the addresses and launches. Anything unusual is
// a miss, and goes back to Python.
#include <cstdlib>
#include <cstring>
#include <memory>

#include "abi.h"

namespace fairlap::binding {
namespace {

constexpr int kMostTensors = 16;
constexpr int kMostKeyBytes = 2048;
constexpr int kMostStructBytes = 512;  // mirrored by plans.py
constexpr int kMostNesting = 3;

// The items of two tuples that plans.py makes.
namespace context {
enum Item {
  kPlans,
  kEnvironment,
  kExchangeApi,
  kTensorType,
  kParameterType,
  kNumpyInteger,
  kIsGradEnabled,
  kIncrementVersion,
  kExchangeDevice,
  kRestoreDevice
};
}
namespace plan {
enum Item { kEntry, kDevice, kStruct, kAddresses, kAllocators, kWritten, kReturned };
}

using Owned = std::unique_ptr<PyObject, void (*)(PyObject*)>;

Owned own(PyObject* object = nullptr) {
  return {object, Py_DecRef};
}

PyObject* new_reference(PyObject* object) {
  Py_IncRef(object);
  return object;
}

long long int_at(PyObject* tuple, Py_ssize_t index) {
  return PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
}

// A call's tensors, in the order of its arguments, and the key of its plan.
class Call {
 public:
  explicit Call(PyObject* context)
      : context_(context),
        dlpack_(static_cast<const DLPackExchangeAPI*>(
            PyLong_AsVoidPtr(PyTuple_GetItem(context, context::kExchangeApi)))) {}

  ~Call() {
    for (int i = 0; i < count_; ++i) Py_DecRef(tensors_[i].object);
  }

  // Returns the key, or null if no plan can serve such arguments.
  Owned read(PyObject* state, PyObject* positional, PyObject* keywords) {
    bool is_known = read_value(state) && read_value(positional);
    PyObject *name, *value;
    for (Py_ssize_t at = 0; is_known && PyDict_Next(keywords, &at, &name, &value);) {
      is_known = read_value(name) && read_value(value);
    }
    PyObject* variables = item(context::kEnvironment);
    for (Py_ssize_t i = 0; is_known && i < PyTuple_Size(variables); ++i) {
      const char* text = std::getenv(PyUnicode_AsUTF8AndSize(PyTuple_GetItem(variables, i), {}));
      is_known = text ? append(text, std::strlen(text) + 1) : append('\0');
    }
    if (is_known && !PyErr_Occurred()) return own(PyBytes_FromStringAndSize(key_, key_bytes_));
    PyErr_Clear();
    return own();
  }

  PyObject* tensors() const {
    PyObject* all = PyTuple_New(count_);
    for (int i = 0; all && i < count_; ++i) PyTuple_SetItem(all, i, tensor(i));
    return all;
  }

  // Whether a written tensor may share bytes with another. Python then decides exactly.
  bool may_overlap(PyObject* written) const {
    for (Py_ssize_t w = 0; w < PyTuple_Size(written); ++w) {
      const Tensor& output = tensors_[int_at(written, w)];
      for (const Tensor* other = tensors_; other < tensors_ + count_; ++other) {
        if (other != &output && other->begin < output.end && output.begin < other->end) return true;
      }
    }
    return false;
  }

  // On the plan's device, since both the allocators and the launch use the current one.
  PyObject* run(PyObject* plan) {
    PyObject* device = PyTuple_GetItem(plan, plan::kDevice);
    if (device == &_Py_NoneStruct) return run_on(plan, nullptr);
    void* stream;
    if (dlpack_->current_stream(kDLCUDA, PyLong_AsLongLong(device), &stream) != 0) return nullptr;
    const Owned previous = call(context::kExchangeDevice, device);
    if (!previous) return nullptr;
    PyObject* result = run_on(plan, stream);
    if (PyLong_AsLongLong(previous.get()) != PyLong_AsLongLong(device)) {
      PyObject *type, *error, *traceback;  // Python cannot be called while an error is set
      PyErr_Fetch(&type, &error, &traceback);
      call(context::kRestoreDevice, previous.get());
      PyErr_Restore(type, error, traceback);
    }
    return result;
  }

 private:
  struct Tensor {
    PyObject* object;
    uintptr_t begin, end;
  };

  PyObject* run_on(PyObject* plan, void* stream) {
    PyObject* allocators = PyTuple_GetItem(plan, plan::kAllocators);
    for (Py_ssize_t i = 0; i < PyTuple_Size(allocators); ++i) {
      const Owned allocated = own(PyObject_CallNoArgs(PyTuple_GetItem(allocators, i)));
      DLTensor view;
      if (!allocated || !add_tensor(allocated.get(), view)) return nullptr;
    }

    alignas(16) char arguments[kMostStructBytes];
    char* validated;
    Py_ssize_t size;
    PyBytes_AsStringAndSize(PyTuple_GetItem(plan, plan::kStruct), &validated, &size);
    std::memcpy(arguments, validated, size);
    PyObject* addresses = PyTuple_GetItem(plan, plan::kAddresses);  // offset, tensor, offset, ...
    for (Py_ssize_t i = 0; i < PyTuple_Size(addresses); i += 2) {
      const uintptr_t address = tensors_[int_at(addresses, i + 1)].begin;
      std::memcpy(arguments + int_at(addresses, i), &address, sizeof address);
    }
    if (!launch(plan, arguments, stream)) return nullptr;

    PyObject* written = PyTuple_GetItem(plan, plan::kWritten);
    if (PyTuple_Size(written) > 0) {
      const Owned outputs = own(pick(written));
      if (!outputs || !call(context::kIncrementVersion, outputs.get())) return nullptr;
    }
    return pick(PyTuple_GetItem(plan, plan::kReturned));
  }

  PyObject* item(context::Item which) const { return PyTuple_GetItem(context_, which); }
  PyObject* tensor(int index) const { return new_reference(tensors_[index].object); }

  Owned call(context::Item function, PyObject* argument = nullptr) const {
    return own(PyObject_CallFunctionObjArgs(item(function), argument, nullptr));
  }

  bool append(const void* data, size_t bytes) {
    if (bytes > sizeof key_ - key_bytes_) return false;
    std::memcpy(key_ + key_bytes_, data, bytes);
    key_bytes_ += bytes;
    return true;
  }

  template <class T>
  bool append(const T& value) {
    return append(&value, sizeof value);
  }

  // The type is part of the key, because 1, 1.0 and True are not validated alike.
  bool read_value(PyObject* value, int depth = 0) {
    PyObject* type = own(PyObject_Type(value)).get();  // `value` keeps it alive
    if (!append(type)) return false;
    if (type == item(context::kTensorType) || type == item(context::kParameterType)) {
      return read_tensor(value);
    }
    if (value == &_Py_NoneStruct) return true;
    if (type == &PyLong_Type || type == &PyBool_Type) return append(PyLong_AsLongLong(value));
    if (type == &PyFloat_Type) return append(PyFloat_AsDouble(value));
    if (type == &PyUnicode_Type) {
      Py_ssize_t bytes;
      const char* text = PyUnicode_AsUTF8AndSize(value, &bytes);
      return text && append(bytes) && append(text, bytes);
    }
    if (depth == kMostNesting || PyErr_Occurred()) return false;
    if (type == &PyTuple_Type || type == &PyList_Type) {
      const Owned items = own(PySequence_Tuple(value));
      const Py_ssize_t count = items ? PyTuple_Size(items.get()) : 0;
      bool is_known = items && append(count);
      for (Py_ssize_t i = 0; is_known && i < count; ++i) {
        is_known = read_value(PyTuple_GetItem(items.get(), i), depth + 1);
      }
      return is_known;
    }
    static PyObject* const kPlanKey = PyUnicode_InternFromString("plan_key");
    if (const Owned fields = own(PyObject_GetAttr(value, kPlanKey))) {
      return read_value(fields.get(), depth + 1);
    }
    PyErr_Clear();
    return PyObject_IsInstance(value, item(context::kNumpyInteger)) == 1 &&
           append(PyLong_AsLongLong(value));
  }

  bool read_tensor(PyObject* object) {
    DLTensor view;
    if (PyErr_Occurred() || !add_tensor(object, view)) return false;
    // A plan tells its tensors apart by address, so which ones share an address is in the key.
    const uintptr_t address = tensors_[count_ - 1].begin;
    int first_there = 0;
    while (tensors_[first_there].begin != address) ++first_there;
    const bool is_aligned = address % ((view.type_bits + 7) / 8) == 0;
    const int32_t facts[] = {view.device_type, view.device_id,
                             view.ndim,        view.type_code,
                             view.type_bits,   view.type_lanes,
                             first_there,      is_aligned,
                             address == 0,     view.type_code != kDLInt && needs_gradient(object)};
    return append(facts) && append(view.shape, view.ndim * sizeof(int64_t)) &&
           append(view.strides, view.ndim * sizeof(int64_t));
  }

  bool needs_gradient(PyObject* object) const {
    static PyObject* const kRequiresGrad = PyUnicode_InternFromString("requires_grad");
    return own(PyObject_GetAttr(object, kRequiresGrad)).get() == &_Py_TrueStruct &&
           call(context::kIsGradEnabled).get() == &_Py_TrueStruct;
  }

  bool add_tensor(PyObject* object, DLTensor& view) {
    if (count_ == kMostTensors || dlpack_->view_of(object, &view) != 0) return false;
    int64_t items = 1;
    for (int axis = 0; axis < view.ndim && items > 0; ++axis) {
      items = view.shape[axis] == 0 ? 0 : items + (view.shape[axis] - 1) * view.strides[axis];
    }
    // As Tensor.data_ptr() has it, an empty tensor is at null.
    const uintptr_t begin = items ? reinterpret_cast<uintptr_t>(view.data) + view.byte_offset : 0;
    tensors_[count_++] = {new_reference(object), begin, begin + items * (view.type_bits / 8)};
    return true;
  }

  static bool launch(PyObject* plan, void* arguments, void* stream) {
    using Entry = const char* (*)(void* arguments, void* stream);
    const auto entry = reinterpret_cast<Entry>(int_at(plan, plan::kEntry));
    PyThreadState* thread = PyEval_SaveThread();  // a CPU op, or a full queue, may take long
    const char* error = entry(arguments, stream);
    PyEval_RestoreThread(thread);
    if (error) PyErr_SetString(PyExc_RuntimeError, error);
    return !error;
  }

  // None, a tensor's number, or a tuple of numbers, with the tensors in place of the numbers.
  PyObject* pick(PyObject* which) const {
    if (which == &_Py_NoneStruct) return new_reference(which);
    if (own(PyObject_Type(which)).get() == &PyLong_Type) return tensor(PyLong_AsLongLong(which));
    PyObject* picked = PyTuple_New(PyTuple_Size(which));
    for (Py_ssize_t i = 0; picked && i < PyTuple_Size(which); ++i) {
      PyTuple_SetItem(picked, i, tensor(int_at(which, i)));
    }
    return picked;
  }

  PyObject* const context_;
  const DLPackExchangeAPI* const dlpack_;
  Tensor tensors_[kMostTensors];
  int count_ = 0;
  char key_[kMostKeyBytes];
  size_t key_bytes_ = 0;
};

// Both take (state, args, kwargs). This one returns the op's result, or NotImplemented on a miss.
PyObject* run_planned(PyObject* context, PyObject* const* given, Py_ssize_t) {
  Call call(context);
  const Owned key = call.read(given[0], given[1], given[2]);
  // An owned reference, because another thread may evict the plan while this one launches.
  const Owned plan =
      own(key ? PyObject_GetItem(PyTuple_GetItem(context, context::kPlans), key.get()) : nullptr);
  if (plan && !call.may_overlap(PyTuple_GetItem(plan.get(), plan::kWritten))) {
    return call.run(plan.get());
  }
  PyErr_Clear();
  return new_reference(&_Py_NotImplementedStruct);
}

// Returns (key, tensors), or None.
PyObject* describe(PyObject* context, PyObject* const* given, Py_ssize_t) {
  Call call(context);
  const Owned key = call.read(given[0], given[1], given[2]);
  if (!key) return new_reference(&_Py_NoneStruct);
  const Owned tensors = own(call.tensors());
  return tensors ? PyTuple_Pack(2, key.get(), tensors.get()) : nullptr;
}

}  // namespace

// Returns the two functions, bound to one op's context.
extern "C" PyObject* fairlap_plain_call(PyObject* context) {
  static PyMethodDef methods[] = {{"run_planned", run_planned, METH_FASTCALL, nullptr},
                                  {"describe", describe, METH_FASTCALL, nullptr}};
  const Owned run = own(PyCFunction_NewEx(methods, context, nullptr));
  const Owned described = own(PyCFunction_NewEx(methods + 1, context, nullptr));
  return run && described ? PyTuple_Pack(2, run.get(), described.get()) : nullptr;
}

}  // namespace fairlap::binding
