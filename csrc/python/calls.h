// What every call from Python needs: errors, the GIL, and arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <thread>

#include "csgan.h"

namespace csgan::python {

namespace py = pybind11;

// NumPy's letter for each csgan_type.
constexpr char kTypeCodes[] = "fdBbHhIi";

inline void check(csgan_result result, const csgan_error& error) {
  if (result == CSGAN_SUCCESS) return;
  // After an interrupt, the exception that the signal's handler raised is still set.
  if (result != CSGAN_ERROR_INTERRUPTED) {
    PyObject* type = result == CSGAN_ERROR_ARGUMENT || result == CSGAN_ERROR_FORMAT
                         ? PyExc_ValueError
                     : result == CSGAN_END          ? PyExc_EOFError
                     : result == CSGAN_ERROR_IO     ? PyExc_OSError
                     : result == CSGAN_ERROR_MEMORY ? PyExc_MemoryError
                                                    : PyExc_RuntimeError;
    PyErr_Format(type, "%s", error.message);
  }
  throw py::error_already_set();
}

// Once Python is exiting, asking for the GIL ends a daemon thread by unwinding its stack, which
// would free Python objects without the GIL. So the thread sleeps until the process ends instead.
template <class Take>
void take_gil(Take take) {
  try {
    take();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

template <class Call>
void call_without_gil(Call call) {
  csgan_error error;
  PyThreadState* const thread = PyEval_SaveThread();
  const csgan_result result = call(&error);
  take_gil([&] { PyEval_RestoreThread(thread); });
  check(result, error);
}

// The csgan_type of an array that the engine can use where it lies, or else -1.
inline int32_t type_of(const py::array& array) {
  constexpr int kAligned = 0x100, kInPlace = py::array::c_style | kAligned;
  const py::dtype dtype = array.dtype();
  if ((array.flags() & kInPlace) != kInPlace || dtype.byteorder() == '>') return -1;
  const char* code = std::find(kTypeCodes, std::end(kTypeCodes) - 1, dtype.char_());
  return *code ? int32_t(code - kTypeCodes) : -1;
}

// A C-contiguous buffer, held for the length of a call.
class View {
 public:
  View(py::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw py::error_already_set();
  }
  ~View() { PyBuffer_Release(&view_); }
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  template <class T>
  T* data() const {
    return static_cast<T*>(view_.buf);
  }
  size_t bytes() const { return view_.len; }
  size_t length() const { return view_.len ? view_.len / view_.itemsize : 0; }

 private:
  Py_buffer view_ = {};
};

template <class T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

}  // namespace csgan::python
