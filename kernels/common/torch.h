// What an op.cpp uses of torch. It links nothing: harness/fairlap/binding/binding.py hands it over.
#pragma once

#include "python.h"
// That must come first.
#include "dtypes.h"

namespace fairlap {

struct Torch {
  explicit Torch(const Object& given) : given(Py_NewRef(given.get())) {
    PyObject* capsule = tensor.attribute("__dlpack_c_exchange_api__").get();
    dlpack = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    if (!dlpack) throw PythonError{};
    for (size_t i = 0; i < std::size(kDtypes); ++i) dtypes[i] = module.attribute(kDtypes[i].name);
  }

  bool is_plain(PyObject* object) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return type == tensor.get() || type == parameter.get();
  }

  // As tracing.py's function of that name.
  bool is_intercepted() const {
    const Object keys(PyObject_CallMethodObjArgs(included_keys().get(), raw_repr.get(), nullptr));
    return PyLong_AsUnsignedLongLong(keys.get()) & ~usual_keys;
  }

  bool is_current(DLDevice gpu) const {
    return !has_several_gpus().is_true() || current_gpu().integer() == gpu.device_id;
  }

  bool requires_gradient(PyObject* object) const {
    return Object(PyObject_GetAttr(object, requires_grad.get())).is_true();
  }

  // Contiguous, and on the current GPU unless `device` is the CPU.
  Object empty(const int64_t* sizes, int count, Dtype dtype, DLDevice device) const {
    int64_t strides[kMaxDimensions];
    for (int i = count - 1; i >= 0; --i)
      strides[i] = i == count - 1 ? 1 : strides[i + 1] * std::max<int64_t>(sizes[i + 1], 1);
    const Object& allocate = device.device_type == kDLCPU ? empty_on_cpu : empty_on_gpu;
    return allocate(tuple_of(sizes, count, PyLong_FromLongLong).get(),
                    tuple_of(strides, count, PyLong_FromLongLong).get(),
                    dtypes[static_cast<int>(dtype)].get());
  }

  static constexpr int kMaxDimensions = 8;

  const Object given, module = given.attribute("torch");
  const Object tensor = module.attribute("Tensor"), is_negated = tensor.attribute("is_neg");
  const Object parameter = module.attribute("nn").attribute("Parameter");
  const Object is_grad_enabled = module.attribute("is_grad_enabled");
  const Object is_deterministic = module.attribute("are_deterministic_algorithms_enabled");
  const Object increment_version = given.attribute("increment_version");
  const Object numpy_integer = given.attribute("numpy_integer");
  const Object has_several_gpus = given.attribute("has_several_gpus");
  const Object current_gpu = module.attribute("cuda").attribute("current_device");
  const Object may_have_tangents = given.attribute("may_have_tangents");
  const Object may_be_recomputed = given.attribute("may_be_recomputed");
  const Object included_keys = given.attribute("included_keys");
  const uint64_t usual_keys = given.attribute("usual_keys").integer();
  const Object empty_on_cpu = given.attribute("empty_on_cpu");
  const Object empty_on_gpu = given.attribute("empty_on_gpu");
  const Object raw_repr{PyUnicode_InternFromString("raw_repr")};
  const Object requires_grad{PyUnicode_InternFromString("requires_grad")};
  const DLPackExchangeAPI* dlpack;
  Object dtypes[std::size(kDtypes)];
};

}  // namespace fairlap
