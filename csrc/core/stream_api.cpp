// The C interface of streams: checks arguments, and keeps a forked child away from a dead thread.
#include <cmath>

#include "core/report.h"
#include "core/stream.h"
#include "core/threads.h"

using csgan::report;
using csgan::report_null;

struct csgan_stream {
  unsigned forks;  // of the process, when the stream was made
  csgan::Stream stream;
};

namespace {

csgan_result check_call(const csgan_stream* handle, csgan_error* error, double timeout = 0) {
  if (!handle) return report_null(error, "stream");
  if (handle->forks != csgan::count_forks()) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "a stream's thread does not survive a fork; create a new stream in the child");
  }
  if (std::isnan(timeout)) return report(error, CSGAN_ERROR_ARGUMENT, "timeout must not be NaN");
  return CSGAN_SUCCESS;
}

}  // namespace

csgan_result csgan_stream_create(const csgan_model* model, const csgan_stream_options* given,
                                 csgan_stream** stream, csgan_error* error) {
  if (stream) *stream = nullptr;
  if (!model || !stream) return report_null(error, "model and stream");
  return csgan::guarded(error, [&] {
    const csgan_stream_options options = given ? *given : csgan_stream_options{};
    *stream = new csgan_stream{csgan::count_forks(), {model->loaded, options}};
  });
}

csgan_result csgan_stream_push(csgan_stream* handle, const void* data, int32_t type, size_t length,
                               double timeout, size_t* taken, csgan_error* error) {
  if (taken) *taken = 0;
  const csgan::Readings readings{data, type};
  if (const csgan_result refusal = check_call(handle, error, timeout)) return refusal;
  if (const csgan_result refusal = csgan::check_readings(readings, length, error)) return refusal;
  if (!taken && timeout >= 0 && !handle->stream.drops()) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "taken must not be NULL, since a push that times out takes only some readings");
  }
  size_t unwanted;
  return handle->stream.push(readings, length, timeout, taken ? *taken : unwanted, error);
}

csgan_result csgan_stream_pop(csgan_stream* handle, float* image, size_t image_length,
                              csgan_frame* frame, double timeout, csgan_error* error) {
  if (const csgan_result refusal = check_call(handle, error, timeout)) return refusal;
  if (!image || !frame) return report_null(error, "image and frame");
  if (const csgan_result refusal = csgan::check_alignment(image, sizeof(float), "image", error)) {
    return refusal;
  }
  if (image_length != handle->stream.info().pixels) {
    return report(error, CSGAN_ERROR_ARGUMENT, "image_length must be %zu; got %zu",
                  handle->stream.info().pixels, image_length);
  }
  return handle->stream.pop(image, *frame, timeout, error);
}

csgan_result csgan_stream_reset(csgan_stream* handle, csgan_error* error) {
  if (const csgan_result refusal = check_call(handle, error)) return refusal;
  handle->stream.reset();
  return CSGAN_SUCCESS;
}

csgan_result csgan_stream_finish(csgan_stream* handle, csgan_error* error) {
  if (const csgan_result refusal = check_call(handle, error)) return refusal;
  return handle->stream.finish(error);
}

csgan_result csgan_stream_get_stats(const csgan_stream* handle, csgan_stream_stats* stats,
                                    csgan_error* error) {
  if (const csgan_result refusal = check_call(handle, error)) return refusal;
  if (!stats) return report_null(error, "stats");
  *stats = handle->stream.stats();
  return CSGAN_SUCCESS;
}

// A forked child leaves it be: joining the parent's thread would hang.
void csgan_stream_destroy(csgan_stream* handle) {
  if (check_call(handle, nullptr) == CSGAN_SUCCESS) delete handle;
}
