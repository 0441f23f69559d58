// The C interface: checks arguments, picks a back end, and turns exceptions into results.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <iterator>

#include "core/file_format.h"
#include "core/loaded.h"
#include "core/report.h"
#include "core/size_limits.h"

using csgan::guarded;
using csgan::Loaded;
using csgan::report;
using csgan::report_null;

struct csgan_context {
  std::shared_ptr<const Loaded> loaded;  // first, so that it is destroyed last
  std::unique_ptr<csgan::Context> context;
  std::atomic<bool> in_use{false};
};

namespace {

const csgan::Backend& backend_for(int32_t device) {
  if (device == CSGAN_DEVICE_CPU) return csgan::cpu_backend();
  if (device == CSGAN_DEVICE_CUDA) return csgan::cuda_backend();
  csgan::fail(CSGAN_ERROR_ARGUMENT, "unknown device ", device);
}

// One of a batch's arrays.
struct Array {
  const char* name;
  const char* length_name;
  const void* data;
  size_t length;
  size_t per_frame;
  size_t unit = sizeof(float);

  bool overlaps(const Array& other) const {
    const auto a = reinterpret_cast<uintptr_t>(data), b = reinterpret_cast<uintptr_t>(other.data);
    return a && b && a < b + other.unit * other.length && b < a + unit * length;
  }
};

// Leaves job.frames at zero for an empty batch.
csgan_result make_job(const csgan_model_info& info, const csgan_batch& batch, csgan::Job& job,
                      csgan_error* error) {
  const csgan::Readings readings{batch.readings, batch.readings_type};
  if (const csgan_result refusal = csgan::check_readings(readings, batch.readings_length, error)) {
    return refusal;
  }
  if (batch.readings_length % info.readings != 0) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "readings_length must be a multiple of the %zu readings in a frame; got %zu",
                  info.readings, batch.readings_length);
  }
  const size_t frames = batch.readings_length / info.readings;
  if (frames > 0 && !batch.images) return report_null(error, "images");
  if (info.state == 0 && (batch.previous_state || batch.next_state)) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "this decoder has no warm start, so both states must be NULL");
  }
  const Array arrays[] = {
      {"the readings", "", batch.readings, batch.readings_length, info.readings, readings.bytes(1)},
      {"images", "images", batch.images, batch.images_length, info.pixels},
      {"residuals", "residuals", batch.residuals, batch.residuals_length, 1},
      {"statuses", "statuses", batch.statuses, batch.statuses_length, 1},
      {"history", "history", batch.history, batch.history_length, info.snapshots * info.pixels},
      {"previous_state", "state", batch.previous_state, batch.state_length, info.state},
      {"next_state", "state", batch.next_state, batch.state_length, info.state},
  };
  for (const Array* array = arrays + 1; array != std::end(arrays); ++array) {
    if (!array->data) continue;
    size_t needed;
    if (__builtin_mul_overflow(frames, array->per_frame, &needed) || array->length != needed) {
      return report(error, CSGAN_ERROR_ARGUMENT,
                    "%s_length must be %zu for each of the %zu frames; got %zu", array->length_name,
                    array->per_frame, frames, array->length);
    }
    if (const auto refusal = csgan::check_alignment(array->data, array->unit, array->name, error)) {
      return refusal;
    }
    for (const Array* earlier = arrays; earlier != array; ++earlier) {
      if (!array->overlaps(*earlier)) continue;
      return report(error, CSGAN_ERROR_ARGUMENT, "%s must not share memory with %s", array->name,
                    earlier->name);
    }
  }
  job = {frames,
         readings,
         batch.images,
         batch.residuals,
         batch.statuses,
         batch.history,
         batch.previous_state,
         batch.next_state,
         batch.interrupted,
         batch.user};
  return CSGAN_SUCCESS;
}

template <class Read>
csgan_result create_model(Read read, const csgan_model_options* given, csgan_model** model,
                          csgan_error* error) {
  return guarded(error, [&] {
    csgan_model_options options = given ? *given : csgan_model_options{};
    if (!options.kernels) options.kernels = "";
    if (options.precision != CSGAN_FLOAT32 && options.precision != CSGAN_FLOAT16) {
      csgan::fail(CSGAN_ERROR_ARGUMENT, "unknown precision ", options.precision);
    }
    const csgan::Backend& backend = backend_for(options.device);
    const auto loaded = std::make_shared<Loaded>();
    const csgan::Program& program = loaded->program = read();
    loaded->model = backend.create_model(program, options);
    loaded->info = {program.reading_count(), program.pixel_count(), program.snapshots,
                    program.state_size(),    program.shape.size(),  {1, 1, 1, 1},
                    program.file.data(),     program.file.size()};
    std::copy(program.shape.begin(), program.shape.end(), loaded->info.shape);
    loaded->device = options.device;
    *model = new csgan_model{loaded};
  });
}

template <class Run>
csgan_result run_batch(csgan_context* context, const csgan_batch* batch, csgan_error* error,
                       Run run) {
  if (!context || !batch) return report_null(error, "context and batch");
  csgan::Job job;
  const csgan_result checked = make_job(context->loaded->info, *batch, job, error);
  if (checked != CSGAN_SUCCESS || job.frames == 0) return checked;
  if (context->in_use.exchange(true, std::memory_order_acquire)) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "the context is serving another call; give each thread a context of its own");
  }
  const csgan_result result = guarded(error, [&] { run(*context->context, job); });
  context->in_use.store(false, std::memory_order_release);
  return result;
}

}  // namespace

csgan_result csgan_model_load(const char* path, const csgan_model_options* options,
                              csgan_model** model, csgan_error* error) {
  if (model) *model = nullptr;
  if (!path || !model) return report_null(error, "path and model");
  return create_model([&] { return csgan::load_program(path); }, options, model, error);
}

csgan_result csgan_model_from_memory(const void* data, size_t size,
                                     const csgan_model_options* options, csgan_model** model,
                                     csgan_error* error) {
  if (model) *model = nullptr;
  if (!data || !model) return report_null(error, "data and model");
  return create_model([&] { return csgan::parse_program(data, size); }, options, model, error);
}

const csgan_model_info* csgan_model_get_info(const csgan_model* model) {
  return model ? &model->loaded->info : nullptr;
}

size_t csgan_model_readings(const csgan_model* model) {
  return model ? model->loaded->info.readings : 0;
}

size_t csgan_model_pixels(const csgan_model* model) {
  return model ? model->loaded->info.pixels : 0;
}

void csgan_model_destroy(csgan_model* model) { delete model; }

csgan_result csgan_context_create(const csgan_model* model, const csgan_context_options* given,
                                  csgan_context** context, csgan_error* error) {
  if (context) *context = nullptr;
  if (!model || !context) return report_null(error, "model and context");
  return guarded(error, [&] {
    const csgan_context_options options = given ? *given : csgan_context_options{};
    *context = new csgan_context{model->loaded, model->loaded->model->create_context(options)};
  });
}

const char* csgan_context_kernels(const csgan_context* context) {
  return context ? context->context->kernels().c_str() : "";
}

void csgan_context_destroy(csgan_context* context) { delete context; }

csgan_result csgan_decode(csgan_context* context, const csgan_batch* batch, csgan_error* error) {
  bool finished = true;
  const csgan_result result = run_batch(
      context, batch, error,
      [&](csgan::Context& target, const csgan::Job& job) { finished = target.decode(job); });
  return finished ? result : report(error, CSGAN_ERROR_INTERRUPTED, "the decode was interrupted");
}

csgan_result csgan_decode_frame(csgan_context* context, const void* readings, int32_t readings_type,
                                size_t readings_length, float* image, size_t image_length,
                                float* residual, int32_t* status, csgan_error* error) {
  if (!context || !image) return report_null(error, "context and image");
  const csgan_model_info& info = context->loaded->info;
  if (readings_length != info.readings || image_length != info.pixels) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "readings_length and image_length must be %zu and %zu; got %zu and %zu",
                  info.readings, info.pixels, readings_length, image_length);
  }
  csgan_batch batch{};
  batch.readings = readings;
  batch.readings_type = readings_type;
  batch.readings_length = readings_length;
  batch.images = image;
  batch.images_length = image_length;
  batch.residuals = residual;
  batch.statuses = status;
  batch.residuals_length = batch.statuses_length = 1;
  return csgan_decode(context, &batch, error);
}

csgan_result csgan_decode_async(csgan_context* context, const csgan_batch* batch, void* stream,
                                csgan_error* error) {
  if (context && context->loaded->device != CSGAN_DEVICE_CUDA) {
    return report(error, CSGAN_ERROR_ARGUMENT, "only a CUDA decoder can enqueue on a stream");
  }
  return run_batch(context, batch, error, [&](csgan::Context& target, const csgan::Job& job) {
    target.enqueue(job, stream);
  });
}

csgan_result csgan_gradient_step(const csgan_gradient_step_args* args, csgan_error* error) {
  if (!args) return report_null(error, "args");
  constexpr size_t kMaxSide = csgan::kMaxBufferSize;
  if (args->readings < 1 || args->pixels < 1 || args->readings > kMaxSide ||
      args->pixels > kMaxSide) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "the matrix must have 1 to %zu rows and columns; got %zu by %zu", kMaxSide,
                  args->readings, args->pixels);
  }
  if (args->frames == 0) return CSGAN_SUCCESS;
  if (!args->matrix || !args->x || !args->y || !args->out || !args->misfit) {
    return report_null(error, "matrix, x, y, out and misfit");
  }
  return guarded(error, [&] { backend_for(args->device).gradient_step(*args); });
}

csgan_result csgan_describe(int32_t device, char* text, size_t capacity, csgan_error* error) {
  if (!text) return report_null(error, "text");
  return guarded(
      error, [&] { std::snprintf(text, capacity, "%s", backend_for(device).describe().c_str()); });
}
