// pycsgan._native: the C interface for Python, and nothing more. pycsgan/_native.pyi documents it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "csgan.h"

namespace py = pybind11;

namespace {

// NumPy's letter for each csgan_type.
constexpr char kTypeCodes[] = "fdBbHhIi";

void check(csgan_result result, const csgan_error& error) {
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

// Taking the GIL back ends a daemon thread once Python is exiting. Inside a destructor, such as
// gil_scoped_release's, that would abort the process.
template <class Call>
void call_without_gil(Call call) {
  csgan_error error;
  PyThreadState* const thread = PyEval_SaveThread();
  const csgan_result result = call(&error);
  PyEval_RestoreThread(thread);
  check(result, error);
}

// The csgan_type of an array that the engine can use where it lies, or else -1.
int32_t type_of(const py::array& array) {
  constexpr int kAligned = 0x100, kInPlace = py::array::c_style | kAligned;
  const py::dtype dtype = array.dtype();
  if ((array.flags() & kInPlace) != kInPlace || dtype.byteorder() == '>') return -1;
  const char* code = std::find(kTypeCodes, std::end(kTypeCodes) - 1, dtype.char_());
  return *code ? int32_t(code - kTypeCodes) : -1;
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
  size_t length() const { return view_.len ? view_.len / view_.itemsize : 0; }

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

  bool decode(const py::array& readings, const py::array& images, py::handle residuals,
              py::handle statuses, py::handle history) {
    const View norms(residuals, PyBUF_WRITABLE), codes(statuses, PyBUF_WRITABLE);
    const View past(history, PyBUF_WRITABLE);
    csgan_batch batch{};
    batch.residuals = norms.data<float>();
    batch.residuals_length = norms.length();
    batch.statuses = codes.data<int32_t>();
    batch.statuses_length = codes.length();
    batch.history = past.data<float>();
    batch.history_length = past.length();
    return run(readings, images, batch);
  }

  bool takes_as_they_are(const py::array& readings, const py::array& images) const {
    const size_t rank = readings.ndim(), leading = rank - 1;
    if (type_of(readings) < 0 || type_of(images) != CSGAN_TYPE_FLOAT || !images.writeable() ||
        rank == 0 || size_t(readings.shape()[leading]) != info_.readings ||
        size_t(images.ndim()) != leading + info_.rank) {
      return false;
    }
    return std::equal(readings.shape(), readings.shape() + leading, images.shape()) &&
           std::equal(info_.shape, info_.shape + info_.rank, images.shape() + leading);
  }

  // True if every frame is OK, and otherwise the statuses.
  py::object decode_images(const py::array& readings, const py::array& images) {
    statuses_.resize(readings.size() / info_.readings);
    csgan_batch batch{};
    batch.statuses = statuses_.data();
    batch.statuses_length = statuses_.size();
    if (run(readings, images, batch)) return py::bool_(true);
    return py::array_t<int32_t>(statuses_.size(), statuses_.data());
  }

  void enqueue(size_t frames, uintptr_t readings, int32_t type, uintptr_t images,
               uintptr_t residuals, uintptr_t statuses, uintptr_t history, uintptr_t stream) {
    csgan_batch batch{};
    batch.readings = pointer<void>(readings);
    batch.readings_type = type;
    batch.readings_length = frames * info_.readings;
    batch.images = pointer<float>(images);
    batch.images_length = frames * info_.pixels;
    batch.residuals = pointer<float>(residuals);
    batch.statuses = pointer<int32_t>(statuses);
    batch.residuals_length = batch.statuses_length = frames;
    batch.history = pointer<float>(history);
    batch.history_length = batch.images_length * info_.snapshots;
    call_without_gil([&](csgan_error* error) {
      return csgan_decode_async(context_.get(), &batch, pointer<void>(stream), error);
    });
  }

 private:
  // Completes `batch`, decodes it, and says whether every frame is OK.
  bool run(const py::array& readings, py::array images, csgan_batch& batch) {
    SignalCheck signals;
    batch.readings = readings.data();
    batch.readings_type = type_of(readings);
    batch.readings_length = readings.size();
    batch.images = static_cast<float*>(images.mutable_data());
    batch.images_length = images.size();
    batch.interrupted = SignalCheck::poll;
    batch.user = &signals;
    call_without_gil(
        [&](csgan_error* error) { return csgan_decode(context_.get(), &batch, error); });
    return std::all_of(batch.statuses, batch.statuses + batch.statuses_length,
                       [](int32_t status) { return status == CSGAN_FRAME_OK; });
  }

  const csgan_model_info info_;
  std::vector<int32_t> statuses_;
  std::unique_ptr<csgan_context, void (*)(csgan_context*)> context_{nullptr, csgan_context_destroy};
};

// The contexts that nobody is using. The GIL guards it, so there is no lock for a fork to leave
// held.
class Pool {
 public:
  py::object take() {
    if (idle_.empty()) return py::none();
    return pop().owner;
  }
  void give(py::object context) { idle_.push_back({context, context.cast<Context*>()}); }

  // Makes try_decode a bare C function. A decode sweeps Python out of the
  // caches, so each layer of dispatch around it costs microseconds.
  static py::object shortcut(const std::shared_ptr<Pool>& pool) {
    static PyMethodDef definition = {
        "try_decode", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
        METH_FASTCALL, nullptr};
    pool->ndarray_ = py::module_::import("numpy").attr("ndarray");
    const py::capsule self(new std::shared_ptr<Pool>(pool),
                           [](void* held) { delete static_cast<std::shared_ptr<Pool>*>(held); });
    PyObject* function = PyCFunction_New(&definition, self.ptr());
    if (!function) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(function);
  }

 private:
  struct Entry {
    py::object owner;
    Context* context;
  };

  Entry pop() {
    Entry entry = std::move(idle_.back());
    idle_.pop_back();
    return entry;
  }

  static PyObject* call(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    Pool& pool = **static_cast<std::shared_ptr<Pool>*>(PyCapsule_GetPointer(self, nullptr));
    try {
      return (count == 2 ? pool.try_decode(arguments[0], arguments[1]) : py::none())
          .release()
          .ptr();
    } catch (py::error_already_set& error) {
      error.restore();
      return nullptr;
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  }

  py::object try_decode(py::handle y, py::handle out) {
    if (idle_.empty() || !py::type::handle_of(y).is(ndarray_) ||
        !py::type::handle_of(out).is(ndarray_)) {
      return py::none();
    }
    const auto readings = py::reinterpret_borrow<py::array>(y);
    const auto images = py::reinterpret_borrow<py::array>(out);
    if (!idle_.back().context->takes_as_they_are(readings, images)) return py::none();
    Entry entry = pop();
    py::object outcome;
    try {
      outcome = entry.context->decode_images(readings, images);
    } catch (const std::exception&) {
      idle_.push_back(std::move(entry));
      throw;
    }
    idle_.push_back(std::move(entry));
    return outcome;
  }

  std::vector<Entry> idle_;
  py::object ndarray_;
};

class Stream {
 public:
  Stream(const Model& model, int32_t capacity, int32_t overrun, bool warm_start, int32_t batch,
         int32_t threads, double deadline) {
    const csgan_stream_options options = {capacity, overrun, warm_start, batch, threads, deadline};
    csgan_stream* stream = nullptr;
    call_without_gil([&](csgan_error* error) {
      return csgan_stream_create(model.get(), &options, &stream, error);
    });
    stream_.reset(stream);
  }

  size_t push(const py::array& readings, double timeout) {
    const void* data = readings.data();
    const int32_t type = type_of(readings);
    const size_t length = readings.size();
    size_t taken;
    call_without_gil([&](csgan_error* error) {
      return allow(CSGAN_TIMEOUT,
                   csgan_stream_push(stream_.get(), data, type, length, timeout, &taken, error));
    });
    return taken;
  }

  py::object pop(py::handle image, double timeout) {
    const View out(image, PyBUF_WRITABLE);
    csgan_frame frame;
    csgan_result result;
    call_without_gil([&](csgan_error* error) {
      result =
          csgan_stream_pop(stream_.get(), out.data<float>(), out.length(), &frame, timeout, error);
      return allow(CSGAN_TIMEOUT, result);
    });
    if (result == CSGAN_TIMEOUT) return py::none();
    return py::make_tuple(frame.sequence, frame.status, frame.residual, frame.latency,
                          frame.decode_time, frame.warm != 0);
  }

  void reset() {
    call_without_gil([&](csgan_error* error) { return csgan_stream_reset(stream_.get(), error); });
  }

  void finish() {
    call_without_gil([&](csgan_error* error) {
      return allow(CSGAN_ERROR_PARTIAL_FRAME, csgan_stream_finish(stream_.get(), error));
    });
  }

  py::tuple stats() const {
    csgan_stream_stats s;
    call_without_gil(
        [&](csgan_error* error) { return csgan_stream_get_stats(stream_.get(), &s, error); });
    return py::make_tuple(s.pushed, s.popped, s.dropped, s.queued, s.late, s.partial, s.capacity,
                          s.held_back, s.latency_p50, s.latency_p99, s.latency_max);
  }

 private:
  static csgan_result allow(csgan_result harmless, csgan_result result) {
    return result == harmless ? CSGAN_SUCCESS : result;
  }

  std::unique_ptr<csgan_stream, void (*)(csgan_stream*)> stream_{nullptr, csgan_stream_destroy};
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
  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def(py::init<>())
      .def("take", &Pool::take)
      .def("give", &Pool::give)
      .def_property_readonly("try_decode", &Pool::shortcut);
  py::class_<Stream>(module, "Stream")
      .def(py::init<const Model&, int32_t, int32_t, bool, int32_t, int32_t, double>())
      .def("push", &Stream::push)
      .def("pop", &Stream::pop)
      .def("reset", &Stream::reset)
      .def("finish", &Stream::finish)
      .def("stats", &Stream::stats);
  module.attr("TYPE_CODES") = kTypeCodes;
  module.def("gradient_step", gradient_step);
  module.def("describe", describe);
}
