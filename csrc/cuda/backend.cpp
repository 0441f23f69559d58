// The CUDA back end's entry points.
#include "core/backend.h"

#include <mutex>

#include "cuda/context.h"
#include "cuda/kernels.h"
#include "cuda/tuning.h"

namespace csgan::cuda {
namespace {

class CudaModel final : public Model {
 public:
  CudaModel(const Program& program, const csgan_model_options& options)
      : program_(program, open_device(options.device_index), options.precision == CSGAN_FLOAT16) {
    if (*options.kernels) {
      plans_ = parse_plans(program_, options.kernels, options.precision == CSGAN_FLOAT16);
    }
  }

  std::unique_ptr<Context> create_context(const csgan_context_options&) const override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    {
      // Every context of a model runs the same kernels, so that their results agree exactly.
      const std::lock_guard<std::mutex> lock(mutex_);
      if (plans_.empty()) plans_ = tune(program_);
    }
    return make_context(program_, plans_);
  }

 private:
  const DeviceProgram program_;
  mutable std::mutex mutex_;
  mutable std::vector<Plan> plans_;
};

std::unique_ptr<Model> create_model(const Program& program, const csgan_model_options& options) {
  require_device(options.device_index);
  const DeviceScope scope(options.device_index);
  scope.require();
  return std::make_unique<CudaModel>(program, options);
}

void gradient_step(const csgan_gradient_step_args& args) {
  require_device(args.device_index);
  const DeviceScope scope(args.device_index);
  scope.require();
  const auto stream = static_cast<cudaStream_t>(args.stream);
  cudaStreamCaptureStatus status;
  CSGAN_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status));
  if (status == cudaStreamCaptureStatusNone) {
    require_reachable(args.device_index, {args.matrix, args.x, args.y, args.out, args.misfit});
  }

  DataStep step;
  step.matrix = step.gain = args.matrix;
  step.x = args.x;
  step.y = args.y;
  step.out = args.out;
  step.misfit = args.misfit;
  step.image_stride = args.pixels;
  step.reading_stride = args.readings;
  step.frames = args.frames;
  step.live_frames = nullptr;
  step.readings = uint32_t(args.readings);
  step.pixels = uint32_t(args.pixels);
  step.scale = args.step;
  const int multiprocessors = multiprocessor_count(args.device_index);
  // With eight frames for each multiprocessor, the frames alone fill the GPU.
  if (args.readings * args.pixels <= kMaxFusedMatrix ||
      args.frames >= size_t{8} * multiprocessors) {
    launch_fused_data_step(step, multiprocessors, stream, false);
  } else {
    launch_split_data_step(step, stream);
  }
}

}  // namespace
}  // namespace csgan::cuda

const csgan::Backend& csgan::cuda_backend() {
  static constexpr Backend backend = {cuda::create_model, cuda::gradient_step,
                                      cuda::describe_devices};
  return backend;
}
