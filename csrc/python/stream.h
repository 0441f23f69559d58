// csgan_stream, with a timeout as a result rather than an error.
#pragma once

#include "decoding.h"

namespace csgan::python {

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

}  // namespace csgan::python
