// A model, its contexts, and the pool that lends them to callers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "calls.h"

namespace csgan::python {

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

inline Arrays at_addresses(size_t frames, uintptr_t readings, int32_t readings_type,
                           uintptr_t images, uintptr_t residuals, uintptr_t statuses,
                           uintptr_t history) {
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

}  // namespace csgan::python
