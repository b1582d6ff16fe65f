// What decides which kernel serves a call. Python chooses once for each variant, so an op sets no
// size that its kernel does not depend on.
#pragma once

#include "arguments.h"

namespace fairlap {

class Variant {
 public:
  void set(const char* field, bool is_set) { add(field, kBool, is_set); }
  void set(const char* field, int number) { add(field, kInt, number); }
  // `word` is a literal, or null.
  void set(const char* field, const char* word) {
    add(field, kWord, reinterpret_cast<intptr_t>(word));
  }

  // Adds what Python's choice depends on besides the op's own fields.
  void finish(const Arguments& a) {
    const bool is_on_gpu = a.device().device_type == kDLCUDA;
    const char* cccl = is_on_gpu ? std::getenv("FAIRLAP_CCCL") : nullptr;
    values_[count_] = is_on_gpu ? a.device().device_id : -1;
    values_[count_ + 1] = a.has("impl") ? a.integer("impl") : -1;
    values_[count_ + 2] = cccl ? std::hash<std::string_view>{}(cccl) : 0;
  }

  Object key() const {
    const auto* bytes = reinterpret_cast<const char*>(values_);
    return Object(PyBytes_FromStringAndSize(bytes, (count_ + kFinishing) * sizeof *values_));
  }

  Object fields() const {
    Object fields(PyDict_New());
    for (int i = 0; i < count_; ++i) {
      const Object value(kinds_[i] == kBool  ? PyBool_FromLong(values_[i])
                         : kinds_[i] == kInt ? PyLong_FromLong(values_[i])
                                             : Py_BuildValue("z", values_[i]));
      if (PyDict_SetItemString(fields.get(), names_[i], value.get())) throw PythonError{};
    }
    return fields;
  }

 private:
  enum Kind { kBool, kInt, kWord };
  static constexpr int kMaxFields = 32, kFinishing = 3;

  void add(const char* field, Kind kind, intptr_t value) {
    names_[count_] = field, kinds_[count_] = kind, values_[count_++] = value;
  }

  const char* names_[kMaxFields];
  Kind kinds_[kMaxFields];
  intptr_t values_[kMaxFields + kFinishing];
  int count_ = 0;
};

}  // namespace fairlap
