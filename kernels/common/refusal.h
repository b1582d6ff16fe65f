// How an op.cpp refuses a call: the Python exception, and the words of its message.
#pragma once

#include "torch.h"
// That must come first.
#include <sstream>

namespace fairlap {

struct Shape {
  const int64_t* sizes;
  int count;
};

class Message {
 public:
  explicit Message(PyObject* exception) : exception_(exception) {
    struct Thousands : std::numpunct<char> {
      std::string do_grouping() const override { return "\3"; }
    };
    text_.imbue(std::locale(std::locale::classic(), new Thousands));
  }

  template <class... Words>
  [[noreturn]] void raise(const Words&... words) {
    (add(words), ...);
    PyErr_Format(exception_, "%s", text_.str().c_str());
    throw PythonError{};
  }

 private:
  template <class Word>
  void add(const Word& word) {
    text_ << word;
  }
  void add(const Number& number) { number.is_int64 ? add(number.integer) : add(number.real); }
  void add(Dtype dtype) { text_ << "torch." << info_of(dtype).name; }
  void add(std::initializer_list<Dtype> dtypes) {
    for (const Dtype& dtype : dtypes) add(&dtype == dtypes.begin() ? "" : " or "), add(dtype);
  }
  void add(DLDataType dtype) {
    constexpr const char* kKinds[] = {"int", "uint", "float", "", "bfloat", "complex", "bool"};
    text_ << "torch." << kKinds[dtype.code > kDLBool ? kDLFloat : dtype.code];
    if (dtype.code != kDLBool) text_ << int{dtype.bits};
  }
  void add(DLDevice device) {
    add(device.device_type == kDLCPU ? "cpu" : "cuda:" + std::to_string(device.device_id));
  }
  void add(Shape shape) {
    text_ << '[';
    for (int i = 0; i < shape.count; ++i)
      text_ << (i ? ", " : "") << std::to_string(shape.sizes[i]);
    text_ << ']';
  }

  PyObject* exception_;
  std::ostringstream text_;
};

template <class... Words>
[[noreturn, gnu::cold]] void refuse(const Words&... words) {
  Message(PyExc_ValueError).raise(words...);
}

template <class... Words>
[[noreturn, gnu::cold]] void refuse_type(const Words&... words) {
  Message(PyExc_TypeError).raise(words...);
}

}  // namespace fairlap
