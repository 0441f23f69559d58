// pycsgan._native: the C interface for Python, and nothing more. pycsgan/_native.pyi documents it.
#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>

#include "csgan.h"

namespace py = pybind11;

namespace {

void check(csgan_result result, const csgan_error& error) {
  if (result == CSGAN_SUCCESS) return;
  // After an interrupt, the exception that the signal's handler raised is still set.
  if (result != CSGAN_ERROR_INTERRUPTED) {
    PyObject* type = result == CSGAN_ERROR_ARGUMENT || result == CSGAN_ERROR_FORMAT
                         ? PyExc_ValueError
                     : result == CSGAN_ERROR_IO     ? PyExc_OSError
                     : result == CSGAN_ERROR_MEMORY ? PyExc_MemoryError
                                                    : PyExc_RuntimeError;
    PyErr_Format(type, "%s", error.message);
  }
  throw py::error_already_set();
}

template <class Call>
void call_without_gil(Call call) {
  csgan_error error;
  csgan_result result;
  {
    const py::gil_scoped_release release;
    result = call(&error);
  }
  check(result, error);
}

// A C-contiguous buffer, or None, held for the length of a call.
class View {
 public:
  View(py::handle object, int flags) {
    if (!object.is_none() && PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) {
      throw py::error_already_set();
    }
  }
  ~View() { PyBuffer_Release(&view_); }
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  template <class T>
  T* data() const {
    return static_cast<T*>(view_.buf);
  }
  size_t bytes() const { return view_.len; }

 private:
  Py_buffer view_ = {};
};

// Lets Ctrl-C through. Taking the GIL can mean a wait, so this does it only now and then.
class SignalCheck {
 public:
  static int poll(void* user) {
    Clock::time_point& due = static_cast<SignalCheck*>(user)->due_;
    const Clock::time_point now = Clock::now();
    if (now < due) return 0;
    const bool first = due == Clock::time_point();
    due = now + std::chrono::milliseconds(25);
    if (first) return 0;
    const py::gil_scoped_acquire acquire;
    return PyErr_CheckSignals() != 0;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point due_;
};

template <class T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

class Model {
 public:
  // `source` is a path as bytes if `is_path`, and otherwise the file's contents.
  Model(py::handle source, bool is_path, int device, int device_index, int precision,
        const std::string& kernels) {
    const csgan_model_options options = {device, device_index, precision, kernels.c_str()};
    const View view(source, PyBUF_SIMPLE);
    const std::string path = is_path ? std::string(view.data<char>(), view.bytes()) : "";
    csgan_model* model = nullptr;
    call_without_gil([&](csgan_error* error) {
      return is_path ? csgan_model_load(path.c_str(), &options, &model, error)
                     : csgan_model_from_memory(view.data<void>(), view.bytes(), &options, &model,
                                               error);
    });
    model_.reset(model);
  }

  const csgan_model* get() const { return model_.get(); }
  const csgan_model_info& info() const { return *csgan_model_get_info(get()); }

 private:
  std::unique_ptr<csgan_model, void (*)(csgan_model*)> model_{nullptr, csgan_model_destroy};
};

class Context {
 public:
  Context(const Model& model, int threads) : info_(model.info()) {
    const csgan_context_options options = {threads};
    csgan_context* context = nullptr;
    call_without_gil([&](csgan_error* error) {
      return csgan_context_create(model.get(), &options, &context, error);
    });
    context_.reset(context);
  }

  std::string kernels() const { return csgan_context_kernels(context_.get()); }

  bool decode(py::handle readings, py::handle images, py::handle residuals, py::handle statuses,
              py::handle history) {
    const View in(readings, PyBUF_SIMPLE), out(images, PyBUF_WRITABLE);
    const View norms(residuals, PyBUF_WRITABLE), codes(statuses, PyBUF_WRITABLE);
    const View past(history, PyBUF_WRITABLE);
    SignalCheck signals;
    const csgan_batch batch = {in.data<float>(),      in.bytes() / 4,      out.data<float>(),
                               out.bytes() / 4,       norms.data<float>(), norms.bytes() / 4,
                               codes.data<int32_t>(), codes.bytes() / 4,   past.data<float>(),
                               past.bytes() / 4,      SignalCheck::poll,   &signals};
    call_without_gil(
        [&](csgan_error* error) { return csgan_decode(context_.get(), &batch, error); });
    return std::all_of(batch.statuses, batch.statuses + batch.statuses_length,
                       [](int32_t status) { return status == CSGAN_FRAME_OK; });
  }

  void enqueue(size_t frames, uintptr_t readings, uintptr_t images, uintptr_t residuals,
               uintptr_t statuses, uintptr_t history, uintptr_t stream) {
    const size_t pixels = frames * info_.pixels;
    const csgan_batch batch = {pointer<float>(readings),
                               frames * info_.readings,
                               pointer<float>(images),
                               pixels,
                               pointer<float>(residuals),
                               frames,
                               pointer<int32_t>(statuses),
                               frames,
                               pointer<float>(history),
                               pixels * info_.snapshots,
                               nullptr,
                               nullptr};
    call_without_gil([&](csgan_error* error) {
      return csgan_decode_async(context_.get(), &batch, pointer<void>(stream), error);
    });
  }

 private:
  const csgan_model_info info_;
  std::unique_ptr<csgan_context, void (*)(csgan_context*)> context_{nullptr, csgan_context_destroy};
};

void gradient_step(int device, int device_index, uintptr_t stream, size_t frames, size_t readings,
                   size_t pixels, float step, uintptr_t matrix, uintptr_t x, uintptr_t y,
                   uintptr_t out, uintptr_t misfit) {
  const csgan_gradient_step_args args = {device,
                                         device_index,
                                         pointer<void>(stream),
                                         frames,
                                         readings,
                                         pixels,
                                         step,
                                         pointer<float>(matrix),
                                         pointer<float>(x),
                                         pointer<float>(y),
                                         pointer<float>(out),
                                         pointer<float>(misfit)};
  call_without_gil([&](csgan_error* error) { return csgan_gradient_step(&args, error); });
}

std::string describe(int device) {
  char text[4096];
  call_without_gil(
      [&](csgan_error* error) { return csgan_describe(device, text, sizeof text, error); });
  return text;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::class_<Model>(module, "Model", py::buffer_protocol())
      .def(py::init<py::handle, bool, int, int, int, const std::string&>())
      .def_buffer([](const Model& model) {
        return py::buffer_info(static_cast<const uint8_t*>(model.info().file),
                               py::ssize_t(model.info().file_size));
      })
      .def_property_readonly("readings", [](const Model& model) { return model.info().readings; })
      .def_property_readonly("snapshots", [](const Model& model) { return model.info().snapshots; })
      .def_property_readonly("shape", [](const Model& model) {
        py::tuple shape(model.info().rank);
        for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = model.info().shape[axis];
        return shape;
      });
  py::class_<Context>(module, "Context")
      .def(py::init<const Model&, int>())
      .def_property_readonly("kernels", &Context::kernels)
      .def("decode", &Context::decode)
      .def("enqueue", &Context::enqueue);
  module.def("gradient_step", gradient_step);
  module.def("describe", describe);
}
