// A call's Python objects, read as the kinds that its schema declares.
#pragma once

#include "torch.h"
// That must come first.
#include <string_view>
#include <vector>

namespace fairlap {

// As in harness/fairlap/binding/schema.py.
struct Parameter {
  explicit Parameter(const Object& given)
      : label(given.attribute("label").text()),
        kind(given.attribute("kind").text()),
        is_optional(given.attribute("is_optional").is_true()),
        is_written(given.attribute("is_written").is_true()),
        choices(given.attribute("indices")) {}

  std::string label, kind;
  bool is_optional, is_written;
  Object choices;  // a dict that gives each one's index
};

struct Value {
  static constexpr int kMaxListItems = 16;

  PyObject* object;  // null for None, and for a result that is yet to be allocated
  bool is_tensor;
  DLTensor tensor;
  Number number;  // a choice's index, or a list's length
  int64_t items[kMaxListItems];

  // False if the object is not plainly of the parameter's kind. Python then converts or refuses it.
  bool read(const Torch& torch, const Parameter& parameter, PyObject* given) {
    const std::string_view kind = parameter.kind;
    object = given == Py_None ? nullptr : given;
    is_tensor = object && kind == "Tensor";
    if (!object) return parameter.is_optional;
    if (is_tensor) return read_tensor(torch);
    if (kind == "bool") return number = Number::of(object == Py_True), PyBool_Check(object);
    if (kind == "SymInt[]") return read_list();
    if (kind == "str") {
      PyObject* index = PyDict_GetItem(parameter.choices.get(), object);
      return index && (number = Number::of(PyLong_AsLong(index)), true);
    }
    if (kind != "SymInt" && PyFloat_Check(object)) {
      const double real = PyFloat_AsDouble(object);
      return number = {0, real, false, std::isfinite(real)}, true;
    }
    return read_integer(torch);
  }

  bool view(const Torch& torch) {
    return is_tensor = torch.dlpack->dltensor_from_py_object_no_sync(object, &tensor) == 0;
  }

 private:
  bool read_tensor(const Torch& torch) {
    const auto type = reinterpret_cast<PyTypeObject*>(torch.tensor.get());
    if (!PyObject_TypeCheck(object, type) || torch.is_negated(object).is_true()) return false;
    if (!view(torch)) PyErr_Clear();  // such as a meta or a sparse tensor
    return is_tensor;
  }

  bool read_integer(const Torch& torch) {
    const auto numpy_integer = reinterpret_cast<PyTypeObject*>(torch.numpy_integer.get());
    if (!PyLong_CheckExact(object) && !PyObject_TypeCheck(object, numpy_integer)) return false;
    int overflow;
    number = Number::of(PyLong_AsLongLongAndOverflow(object, &overflow));
    if (overflow)
      number = {overflow > 0 ? INT64_MAX : INT64_MIN, PyFloat_AsDouble(object), false, true};
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    number.real = overflow * INFINITY;  // for an int that no double holds either
    return overflow;
  }

  bool read_list() {
    if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return false;
    number = Number::of(PySequence_Size(object));
    int overflow = number.integer > kMaxListItems;
    for (int i = 0; i < number.integer && !overflow; ++i) {
      const Object item(PySequence_GetItem(object, i));
      if (!PyLong_CheckExact(item.get())) return false;
      items[i] = PyLong_AsLongLongAndOverflow(item.get(), &overflow);
    }
    return !overflow;
  }
};

}  // namespace fairlap
