// pycsgan._native: the C interface for Python, and nothing more. pycsgan/_native.pyi documents it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <memory>
#include <string>
#include <thread>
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
int32_t type_of(const py::array& array) {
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
    PyGILState_STATE state;
    take_gil([&] { state = PyGILState_Ensure(); });
    const bool interrupted = PyErr_CheckSignals() != 0;
    PyGILState_Release(state);
    return interrupted;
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

// One call's arrays, whose lengths follow from `frames`. The last three may be null.
struct Arrays {
  size_t frames;
  const void* readings;
  int32_t readings_type;
  void* images;
  void* residuals;
  void* statuses;
  void* history;
};

Arrays at_addresses(size_t frames, uintptr_t readings, int32_t readings_type, uintptr_t images,
                    uintptr_t residuals, uintptr_t statuses, uintptr_t history) {
  return {frames,
          pointer<void>(readings),
          readings_type,
          pointer<void>(images),
          pointer<void>(residuals),
          pointer<void>(statuses),
          pointer<void>(history)};
}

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

  // Gives the statuses if a frame is not OK, and otherwise None.
  py::object decode(Arrays arrays) {
    if (!arrays.statuses) {
      statuses_.resize(arrays.frames);
      arrays.statuses = statuses_.data();
    }
    SignalCheck signals;
    csgan_batch batch = batch_of(arrays);
    batch.interrupted = SignalCheck::poll;
    batch.user = &signals;
    call_without_gil(
        [&](csgan_error* error) { return csgan_decode(context_.get(), &batch, error); });
    const auto ok = [](int32_t status) { return status == CSGAN_FRAME_OK; };
    if (std::all_of(batch.statuses, batch.statuses + arrays.frames, ok)) return py::none();
    return py::array_t<int32_t>(arrays.frames, batch.statuses);
  }

  void enqueue(const Arrays& arrays, uintptr_t stream) {
    const csgan_batch batch = batch_of(arrays);
    call_without_gil([&](csgan_error* error) {
      return csgan_decode_async(context_.get(), &batch, pointer<void>(stream), error);
    });
  }

 private:
  csgan_batch batch_of(const Arrays& arrays) const {
    csgan_batch batch{};
    batch.readings = arrays.readings;
    batch.readings_type = arrays.readings_type;
    batch.readings_length = arrays.frames * info_.readings;
    batch.images = static_cast<float*>(arrays.images);
    batch.images_length = arrays.frames * info_.pixels;
    batch.residuals = static_cast<float*>(arrays.residuals);
    batch.statuses = static_cast<int32_t*>(arrays.statuses);
    batch.residuals_length = batch.statuses_length = arrays.frames;
    batch.history = static_cast<float*>(arrays.history);
    batch.history_length = batch.images_length * info_.snapshots;
    return batch;
  }

  const csgan_model_info info_;
  std::vector<int32_t> statuses_;
  std::unique_ptr<csgan_context, void (*)(csgan_context*)> context_{nullptr, csgan_context_destroy};
};

// A model's contexts that nobody is using. The GIL guards it, so there is no lock for a fork to
// leave held.
class Pool {
 public:
  Pool(std::shared_ptr<Model> model, int threads, py::object warn, py::object result)
      : model_(std::move(model)),
        info_(model_->info()),
        threads_(threads),
        warn_(std::move(warn)),
        result_(std::move(result)) {}

  std::shared_ptr<Context> acquire() {
    if (idle_.empty()) return std::make_shared<Context>(*model_, threads_);
    std::shared_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }
  void release(std::shared_ptr<Context> context) { idle_.push_back(std::move(context)); }

  py::object decode(const Arrays& arrays) {
    std::shared_ptr<Context> context = acquire();
    py::object bad;
    try {
      bad = context->decode(arrays);
    } catch (const std::exception&) {
      release(std::move(context));
      throw;
    }
    release(std::move(context));
    return bad;
  }

  // Makes try_decode a bare C function. A decode sweeps Python out of the caches, so each layer of
  // dispatch around it costs microseconds.
  static py::object shortcut(const std::shared_ptr<Pool>& pool) {
    static PyMethodDef definition = {
        "try_decode", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
        METH_FASTCALL, nullptr};
    const py::capsule self(new std::shared_ptr<Pool>(pool),
                           [](void* held) { delete static_cast<std::shared_ptr<Pool>*>(held); });
    return owned(PyCFunction_New(&definition, self.ptr()));
  }

 private:
  static py::object owned(PyObject* object) {
    if (!object) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(object);
  }

  static PyObject* call(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    Pool& pool = **static_cast<std::shared_ptr<Pool>*>(PyCapsule_GetPointer(self, nullptr));
    try {
      if (count != 3) return PyErr_Format(PyExc_TypeError, "try_decode takes 3 arguments");
      return pool.try_decode(arguments[0], arguments[1], arguments[2]).release().ptr();
    } catch (py::error_already_set& error) {
      error.restore();
      return nullptr;
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  }

  py::object try_decode(py::handle y, py::handle out, py::handle history) {
    if (!py::type::handle_of(y).is(ndarray_)) return py::none();
    const auto readings = py::reinterpret_borrow<py::array>(y);
    const int32_t type = type_of(readings);
    const py::ssize_t leading = readings.ndim() - 1;
    if (type < 0 || leading < 0 || size_t(readings.shape()[leading]) != info_.readings ||
        !(out.is_none() || receives(out, readings))) {
      return py::none();
    }
    py::array images = out.is_none() ? allocate(floats_, readings, info_.rank)
                                     : py::reinterpret_borrow<py::array>(out);
    Arrays arrays = {readings.size() / info_.readings,
                     readings.data(),
                     type,
                     images.mutable_data(),
                     nullptr,
                     nullptr,
                     nullptr};
    if (history.is_none()) {
      if (const py::object bad = decode(arrays); !bad.is_none()) warn_(bad);
      return std::move(images);
    }

    py::object iterates = py::none();
    if (history.ptr() == Py_True) {
      py::array all = allocate(floats_, readings, info_.rank, true);
      arrays.history = all.mutable_data();
      iterates = std::move(all);
    }
    py::object residuals, statuses;
    if (leading == 0) {
      float residual;
      int32_t status;
      arrays.residuals = &residual;
      arrays.statuses = &status;
      decode(arrays);
      residuals = py::cast(py::make_scalar(residual));
      statuses = py::cast(py::make_scalar(status));
    } else {
      py::array norms = allocate(floats_, readings, 0), codes = allocate(integers_, readings, 0);
      arrays.residuals = norms.mutable_data();
      arrays.statuses = codes.mutable_data();
      decode(arrays);
      residuals = std::move(norms);
      statuses = std::move(codes);
    }
    PyObject* const fields[] = {images.ptr(), residuals.ptr(), statuses.ptr(), iterates.ptr()};
    return owned(PyObject_Vectorcall(result_.ptr(), fields, std::size(fields), nullptr));
  }

  // Whether the images for `readings` can be written to `out` as it is.
  bool receives(py::handle out, const py::array& readings) const {
    if (!py::isinstance<py::array>(out)) return false;
    const auto images = py::reinterpret_borrow<py::array>(out);
    const size_t leading = readings.ndim() - 1;
    return type_of(images) == CSGAN_TYPE_FLOAT && images.writeable() &&
           size_t(images.ndim()) == leading + info_.rank &&
           std::equal(readings.shape(), readings.shape() + leading, images.shape()) &&
           std::equal(info_.shape, info_.shape + info_.rank, images.shape() + leading);
  }

  // With the leading axes of `readings`, any snapshots, and `rank` of the image's axes.
  py::array allocate(const py::dtype& type, const py::array& readings, size_t rank,
                     bool snapshots = false) const {
    std::vector<py::ssize_t> shape;
    shape.reserve(readings.ndim() + rank);
    shape.assign(readings.shape(), readings.shape() + readings.ndim() - 1);
    if (snapshots) shape.push_back(info_.snapshots);
    shape.insert(shape.end(), info_.shape, info_.shape + rank);
    return py::array(type, std::move(shape));
  }

  const std::shared_ptr<Model> model_;
  const csgan_model_info info_;
  const int threads_;
  const py::object warn_, result_, ndarray_ = py::module_::import("numpy").attr("ndarray");
  const py::dtype floats_ = py::dtype::of<float>(), integers_ = py::dtype::of<int32_t>();
  std::vector<std::shared_ptr<Context>> idle_;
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
  std::vector<float> scratch(misfit ? 0 : frames * readings);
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
                                         misfit ? pointer<float>(misfit) : scratch.data()};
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
  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::buffer_protocol())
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
  py::class_<Context, std::shared_ptr<Context>>(module, "Context")
      .def_property_readonly("kernels", &Context::kernels)
      .def("enqueue", [](Context& context, uintptr_t stream, size_t frames, uintptr_t readings,
                         int32_t type, uintptr_t images, uintptr_t residuals, uintptr_t statuses,
                         uintptr_t history) {
        context.enqueue(at_addresses(frames, readings, type, images, residuals, statuses, history),
                        stream);
      });
  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def(py::init<std::shared_ptr<Model>, int, py::object, py::object>())
      .def("acquire", &Pool::acquire)
      .def("release", &Pool::release)
      .def("decode",
           [](Pool& pool, size_t frames, uintptr_t readings, int32_t type, uintptr_t images,
              uintptr_t residuals, uintptr_t statuses, uintptr_t history) {
             return pool.decode(
                 at_addresses(frames, readings, type, images, residuals, statuses, history));
           })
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
