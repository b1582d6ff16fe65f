// Python objects in C++. Only the stable ABI is used, so one build serves every Python from 3.11.
#pragma once

#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <string>
#include <utility>

namespace fairlap {

// Thrown once a Python exception is set.
struct PythonError {};

class Object {
 public:
  Object() = default;
  // Takes over what a function of Python's C API returned.
  explicit Object(PyObject* owned) : object_(owned) {
    if (!owned) throw PythonError{};
  }
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) { return std::swap(object_, other.object_), *this; }
  ~Object() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

  Object attribute(const char* name) const { return Object(PyObject_GetAttrString(object_, name)); }
  template <class... Arguments>
  Object operator()(Arguments*... arguments) const {
    return Object(PyObject_CallFunctionObjArgs(object_, arguments..., nullptr));
  }

  bool is_true() const { return object_ == Py_True; }
  long long integer() const { return PyLong_AsLongLong(object_); }
  std::string text() const { return PyUnicode_AsUTF8AndSize(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

template <class Item, class Convert>
Object tuple_of(const Item* items, int count, Convert to_new_reference) {
  Object tuple(PyTuple_New(count));
  for (int i = 0; i < count; ++i)
    PyTuple_SetItem(tuple.get(), i, Object(to_new_reference(items[i])).release());
  return tuple;
}

}  // namespace fairlap
