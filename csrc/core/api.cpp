// The C interface: checks arguments, picks a back end, and turns exceptions into results.
#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "core/backend.h"
#include "core/error.h"
#include "core/file_format.h"
#include "csgan.h"

namespace {

struct Loaded {
  csgan::Program program;
  std::unique_ptr<csgan::Model> model;
  csgan_model_info info;
};

// Formats in place, so that refusing a decode allocates nothing.
__attribute__((format(printf, 3, 4))) csgan_result report(csgan_error* error, csgan_result result,
                                                          const char* format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return result;
}

csgan_result report_null(csgan_error* error, const char* names) {
  return report(error, CSGAN_ERROR_ARGUMENT, "%s must not be NULL", names);
}

template <class Body>
csgan_result guarded(csgan_error* error, Body body) {
  try {
    body();
    return CSGAN_SUCCESS;
  } catch (const csgan::Error& exception) {
    return report(error, exception.result(), "%s", exception.what());
  } catch (const std::bad_alloc&) {
    return report(error, CSGAN_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& exception) {
    return report(error, CSGAN_ERROR_INTERNAL, "%s", exception.what());
  }
}

const csgan::Backend& backend_for(int32_t device) {
  if (device == CSGAN_DEVICE_CPU) return csgan::cpu_backend();
  if (device == CSGAN_DEVICE_CUDA) return csgan::cuda_backend();
  csgan::fail(CSGAN_ERROR_ARGUMENT, "unknown device ", device);
}

// For two arrays of 4-byte elements.
bool overlap(const void* first, size_t first_length, const void* second, size_t second_length) {
  const auto a = reinterpret_cast<uintptr_t>(first), b = reinterpret_cast<uintptr_t>(second);
  return a < b + 4 * second_length && b < a + 4 * first_length;
}

// Leaves job.frames at zero for an empty batch.
csgan_result make_job(const csgan_model_info& info, const csgan_batch& batch, csgan::Job& job,
                      csgan_error* error) {
  if (batch.readings_length % info.readings != 0) {
    return report(error, CSGAN_ERROR_ARGUMENT,
                  "readings_length must be a multiple of the %zu readings in a frame; got %zu",
                  info.readings, batch.readings_length);
  }
  const size_t frames = batch.readings_length / info.readings;
  if (frames > 0 && (!batch.readings || !batch.images)) {
    return report_null(error, "readings and images");
  }
  const struct {
    const char* name;
    const void* data;
    size_t length;
    size_t per_frame;
  } outputs[] = {
      {"images", batch.images, batch.images_length, info.pixels},
      {"residuals", batch.residuals, batch.residuals_length, 1},
      {"statuses", batch.statuses, batch.statuses_length, 1},
      {"history", batch.history, batch.history_length, info.snapshots * info.pixels},
  };
  for (const auto& output : outputs) {
    size_t needed;
    if (output.data &&
        (__builtin_mul_overflow(frames, output.per_frame, &needed) || output.length != needed)) {
      return report(error, CSGAN_ERROR_ARGUMENT,
                    "%s_length must be %zu for each of the %zu frames; got %zu", output.name,
                    output.per_frame, frames, output.length);
    }
    if (output.data && overlap(output.data, output.length, batch.readings, batch.readings_length)) {
      return report(error, CSGAN_ERROR_ARGUMENT, "%s must not share memory with the readings",
                    output.name);
    }
  }
  job = {frames,         batch.readings, batch.images,      batch.residuals,
         batch.statuses, batch.history,  batch.interrupted, batch.user};
  return CSGAN_SUCCESS;
}

}  // namespace

struct csgan_model {
  std::shared_ptr<const Loaded> loaded;
};

struct csgan_context {
  std::shared_ptr<const Loaded> loaded;  // first, so that it is destroyed last
  std::unique_ptr<csgan::Context> context;
};

namespace {

template <class Read>
csgan_result create_model(Read read, const csgan_model_options* given, csgan_model** model,
                          csgan_error* error) {
  *model = nullptr;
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
                    program.shape.size(),    {1, 1, 1, 1},          program.file.data(),
                    program.file.size()};
    std::copy(program.shape.begin(), program.shape.end(), loaded->info.shape);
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
  return guarded(error, [&] { run(*context->context, job); });
}

}  // namespace

csgan_result csgan_model_load(const char* path, const csgan_model_options* options,
                              csgan_model** model, csgan_error* error) {
  if (!path || !model) return report_null(error, "path and model");
  return create_model([&] { return csgan::load_program(path); }, options, model, error);
}

csgan_result csgan_model_from_memory(const void* data, size_t size,
                                     const csgan_model_options* options, csgan_model** model,
                                     csgan_error* error) {
  if (!data || !model) return report_null(error, "data and model");
  return create_model([&] { return csgan::parse_program(data, size); }, options, model, error);
}

const csgan_model_info* csgan_model_get_info(const csgan_model* model) {
  return model ? &model->loaded->info : nullptr;
}

void csgan_model_destroy(csgan_model* model) { delete model; }

csgan_result csgan_context_create(const csgan_model* model, const csgan_context_options* given,
                                  csgan_context** context, csgan_error* error) {
  if (!model || !context) return report_null(error, "model and context");
  *context = nullptr;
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

csgan_result csgan_decode_async(csgan_context* context, const csgan_batch* batch, void* stream,
                                csgan_error* error) {
  return run_batch(context, batch, error, [&](csgan::Context& target, const csgan::Job& job) {
    target.enqueue(job, stream);
  });
}

csgan_result csgan_gradient_step(const csgan_gradient_step_args* args, csgan_error* error) {
  if (!args) return report_null(error, "args");
  constexpr size_t kMaxSide = size_t(1) << 26;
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
