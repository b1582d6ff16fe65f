// The parts of two stable C interfaces that plain_call.cpp uses: CPython's and DLPack's.
//
// They are declared here so that building needs neither Python's headers, which many machines
// lack, nor torch's. One build then serves every version of both.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// CPython's stable ABI, as of 3.11.
struct PyObject;
struct PyThreadState;
using Py_ssize_t = std::ptrdiff_t;

struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, Py_ssize_t count);
  int flags;
  const char* doc;
};
constexpr int METH_FASTCALL = 0x80;

extern PyObject _Py_NoneStruct, _Py_NotImplementedStruct, _Py_TrueStruct;
extern PyObject PyBool_Type, PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type, PyUnicode_Type;
extern PyObject* PyExc_RuntimeError;

void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* PyBytes_FromStringAndSize(const char*, Py_ssize_t);
int PyBytes_AsStringAndSize(PyObject*, char**, Py_ssize_t*);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
int PyDict_Next(PyObject*, Py_ssize_t* position, PyObject** key, PyObject** value);
void PyErr_Clear();
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
PyObject* PyErr_Occurred();
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
void PyErr_SetString(PyObject* type, const char*);
PyThreadState* PyEval_SaveThread();
void PyEval_RestoreThread(PyThreadState*);
double PyFloat_AsDouble(PyObject*);
long long PyLong_AsLongLong(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
PyObject* PyObject_CallNoArgs(PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
PyObject* PyObject_GetItem(PyObject*, PyObject* key);
int PyObject_IsInstance(PyObject*, PyObject* type);
PyObject* PyObject_Type(PyObject*);
PyObject* PySequence_Tuple(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, Py_ssize_t);
PyObject* PyTuple_New(Py_ssize_t);
PyObject* PyTuple_Pack(Py_ssize_t, ...);
int PyTuple_SetItem(PyObject*, Py_ssize_t, PyObject* stolen);
Py_ssize_t PyTuple_Size(PyObject*);
const char* PyUnicode_AsUTF8AndSize(PyObject*, Py_ssize_t*);
PyObject* PyUnicode_InternFromString(const char*);

// DLPack 1.x.
constexpr int32_t kDLCUDA = 2;
constexpr uint8_t kDLInt = 0;

struct DLTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

// Both functions return 0, or else set a Python exception.
struct DLPackExchangeAPI {
  uint32_t major, minor;
  const void* older;
  const void* owning_functions[3];
  int (*view_of)(void* tensor, DLTensor* view);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // extern "C"
