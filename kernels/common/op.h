// An op is one function: it checks its arguments, and turns them into a problem for a kernel. It
// runs on every call and remembers nothing, so no call depends on an earlier one.
//
// Python calls it directly. Registering it with torch's dispatcher instead would miss the aim of
// costing about what torch.topk does: with a dozen arguments the dispatcher alone takes as long as
// that, and as long again to allocate two outputs. Packing the arguments for ctypes is no quicker.
#pragma once

#include "arguments.h"
#include "variant.h"

namespace fairlap {

// Makes Python's functions for one op. harness/fairlap/binding/binding.py describes them.
template <class Problem, Problem (*kOp)(Arguments&, Variant&)>
class Binding {
 public:
  static PyObject* functions_for(PyObject* given) try {
    static PyMethodDef methods[] = {
        method<&Binding::run<true>>("run"), method<&Binding::run<false>>("run_unseen"),
        method<&Binding::describe>("describe"), method<&Binding::relaunch>("relaunch")};
    // It lasts as long as the process.
    const Object self(PyCapsule_New(new Binding(Object(Py_NewRef(given))), nullptr, nullptr));
    const auto bind = [&](const PyMethodDef& method) {
      return PyCFunction_NewEx(const_cast<PyMethodDef*>(&method), self.get(), nullptr);
    };
    return tuple_of(methods, std::size(methods), bind).release();
  } catch (PythonError) {
    return nullptr;
  }

 private:
  using Entry = const char* (*)(Problem*, void* stream);

  explicit Binding(const Object& given)
      : torch_(given.attribute("torch_parts")),
        entries_(given.attribute("entries")),
        has_gradient_(given.attribute("has_gradient").is_true()),
        result_count_(given.attribute("result_count").integer()) {
    const Object parameters = given.attribute("parameters");
    for (int i = 0; i < PySequence_Size(parameters.get()); ++i)
      parameters_.emplace_back(Object(PySequence_GetItem(parameters.get(), i)));
  }

  template <Object (Binding::*kMethod)(PyObject* const*, int) const>
  static PyMethodDef method(const char* name) {
    const auto call = +[](PyObject* self, PyObject* const* given, Py_ssize_t count) -> PyObject* {
      try {
        const auto* binding = static_cast<const Binding*>(PyCapsule_GetPointer(self, nullptr));
        return (binding->*kMethod)(given, count).release();
      } catch (PythonError) {
        return nullptr;
      }
    };
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)), METH_FASTCALL};
  }

  static Object declined() { return Object(Py_NewRef(Py_NotImplemented)); }

  // This is asked before a tensor is viewed, which a fake one would warn of.
  bool must_torch_see(PyObject* const* given, int count) const {
    bool requires_gradient = false;
    for (int i = 0; i < count; ++i) {
      if (given[i] == Py_None || parameters_[i].kind != "Tensor") continue;
      if (!torch_.is_plain(given[i])) return true;
      requires_gradient |= has_gradient_ && torch_.requires_gradient(given[i]);
    }
    return torch_.is_intercepted() || (requires_gradient && torch_.is_grad_enabled().is_true()) ||
           (has_gradient_ && torch_.may_have_tangents().is_true());
  }

  Problem check(Arguments& a, Variant& variant) const {
    const Problem problem = kOp(a, variant);
    a.refuse_overlap();
    variant.finish(a);
    return problem;
  }

  template <bool kIsWatched>
  Object run(PyObject* const* given, int count) const {
    Arguments a(torch_, parameters_);
    if ((kIsWatched && must_torch_see(given, count)) || !a.read(given, count)) return declined();
    const DLDevice device = a.device();
    void* stream = nullptr;
    if (device.device_type == kDLCUDA) {
      if (!torch_.is_current(device)) return declined();
      if (torch_.dlpack->current_work_stream(kDLCUDA, device.device_id, &stream))
        throw PythonError{};
    }

    Variant variant;
    Problem problem = check(a, variant);
    PyObject* entry = PyDict_GetItem(entries_.get(), variant.key().get());
    if (!entry) return declined();
    launch(reinterpret_cast<Entry>(PyLong_AsVoidPtr(entry)), problem, device, stream);

    PyObject* written[Arguments::kMaxCount];
    int written_count = 0;
    for (int i = 0; i < count; ++i) {
      if (parameters_[i].is_written && given[i] != Py_None) written[written_count++] = given[i];
    }
    if (written_count) torch_.increment_version(tuple_of(written, written_count, Py_NewRef).get());

    const Value* results = a.end() - result_count_;
    if (result_count_ <= 1) return Object(Py_NewRef(result_count_ ? results->object : Py_None));
    return tuple_of(results, result_count_, object_of);
  }

  void launch(Entry entry, Problem& problem, DLDevice device, void* stream) const {
    const auto call = [&] {
      PyThreadState* thread = PyEval_SaveThread();
      const char* error = entry(&problem, stream);
      PyEval_RestoreThread(thread);
      if (error) PyErr_SetString(PyExc_RuntimeError, error), throw PythonError{};
    };
    call();
    auto& scratch = reinterpret_cast<Scratch&>(problem);
    if (const int64_t bytes = scratch.bytes) {
      const Object memory = torch_.empty(&bytes, 1, Dtype::kInt8, device);
      DLTensor view;
      if (torch_.dlpack->dltensor_from_py_object_no_sync(memory.get(), &view)) throw PythonError{};
      scratch.data = static_cast<char*>(view.data) + view.byte_offset;
      call();
    }
  }

  Object describe(PyObject* const* given, int count) const {
    Arguments a(torch_, parameters_);
    if (!a.read(given, count)) refuse("each tensor must be dense, and on the CPU or a CUDA device");
    Variant variant;
    const Problem problem = check(a, variant);
    const Object bytes(
        PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&problem), sizeof problem));
    const Object arguments = tuple_of(a.begin(), a.end() - a.begin(), object_of);
    return Object(
        PyTuple_Pack(4, bytes.get(), arguments.get(), variant.fields().get(), variant.key().get()));
  }

  Object relaunch(PyObject* const* given, int count) const {
    for (int i = 2; i < count; i += 2) {
      const Object address(PyObject_CallNoArgs(given[i]));
      if (address.integer() != PyLong_AsLongLong(given[i + 1])) return declined();
    }
    auto* problem = static_cast<Problem*>(PyLong_AsVoidPtr(given[1]));
    launch(reinterpret_cast<Entry>(PyLong_AsVoidPtr(given[0])), *problem, {kDLCPU}, nullptr);
    return Object(Py_NewRef(Py_None));
  }

  static PyObject* object_of(const Value& value) {
    return Py_NewRef(value.object ? value.object : Py_None);
  }

  const Torch torch_;
  const Object entries_;
  const bool has_gradient_;
  const int result_count_;
  std::vector<Parameter> parameters_;
};

}  // namespace fairlap

#define FAIRLAP_OP(name)                                                                    \
  extern "C" PyObject* fairlap_##name(PyObject* given) {                                    \
    using Described = decltype(name(std::declval<Arguments&>(), std::declval<Variant&>())); \
    return Binding<Described, name>::functions_for(given);                                  \
  }
