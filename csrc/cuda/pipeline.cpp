#include "cuda/pipeline.h"

#include <algorithm>
#include <cstring>

namespace csgan::cuda {
namespace {

// A job goes through three streams: upload, compute and download. Each has an engine of its own on
// the GPU, so with three jobs under way all of them can be busy.
class OverlappedPipeline final : public Pipeline {
 public:
  OverlappedPipeline(const DeviceProgram& program, Context& context, size_t frames)
      : program_(program), context_(context) {
    const size_t input_bytes = sizeof(double) * frames * program.layout.reading_count;
    for (Stage& stage : stages_) {
      stage.host_input = allocate_pinned(input_bytes);
      stage.device_input = allocate_device(input_bytes);
      stage.host_output = allocate_pinned(output_bytes(frames));
      stage.device_output = allocate_device(output_bytes(frames));
    }
    if (program.layout.state_size == 0) return;
    for (DeviceMemory& state : states_) {
      state = allocate_device(sizeof(float) * program.layout.state_size);
    }
  }

  ~OverlappedPipeline() override {
    const DeviceScope scope(program_.device.index);
    for (const Stream* stream : {&upload_, &compute_, &download_}) {
      cudaStreamSynchronize(stream->get());
    }
  }

  size_t depth() const override { return kDepth; }
  float* state(size_t which) const override { return static_cast<float*>(states_[which].get()); }

  void start(const Job& job) override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    const Stage& stage = stages_[started_++ % kDepth];
    const size_t input_bytes = job.readings.bytes(job.frames * program_.layout.reading_count);
    std::memcpy(stage.host_input.get(), job.readings.data, input_bytes);
    CSGAN_CUDA_CHECK(cudaMemcpyAsync(stage.device_input.get(), stage.host_input.get(), input_bytes,
                                     cudaMemcpyHostToDevice, upload_.get()));
    follow(compute_, upload_, stage.uploaded);

    Job placed = with_outputs(job, stage.device_output.get());
    placed.readings.data = stage.device_input.get();
    context_.enqueue(placed, compute_.get());

    follow(download_, compute_, stage.computed);
    CSGAN_CUDA_CHECK(cudaMemcpyAsync(stage.host_output.get(), stage.device_output.get(),
                                     output_bytes(job.frames), cudaMemcpyDeviceToHost,
                                     download_.get()));
    CSGAN_CUDA_CHECK(cudaEventRecord(stage.downloaded.get(), download_.get()));
  }

  void finish(const Job& job) override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    const Stage& stage = stages_[finished_++ % kDepth];
    CSGAN_CUDA_CHECK(cudaEventSynchronize(stage.downloaded.get()));
    const Job arrived = with_outputs(job, stage.host_output.get());
    std::copy_n(arrived.images, job.frames * program_.layout.pixel_count, job.images);
    std::copy_n(arrived.residuals, job.frames, job.residuals);
    std::copy_n(arrived.statuses, job.frames, job.statuses);
  }

 private:
  static constexpr size_t kDepth = 3;

  struct Stage {
    PinnedMemory host_input, host_output;
    DeviceMemory device_input, device_output;
    Event uploaded = make_event(), computed = make_event(), downloaded = make_event();
  };

  static void follow(const Stream& later, const Stream& earlier, const Event& event) {
    CSGAN_CUDA_CHECK(cudaEventRecord(event.get(), earlier.get()));
    CSGAN_CUDA_CHECK(cudaStreamWaitEvent(later.get(), event.get(), 0));
  }

  // Images, residuals and statuses lie end to end, so that one copy brings them all back.
  size_t output_bytes(size_t frames) const {
    return sizeof(float) * frames * (program_.layout.pixel_count + size_t{2});
  }
  Job with_outputs(Job job, void* memory) const {
    job.images = static_cast<float*>(memory);
    job.residuals = job.images + job.frames * program_.layout.pixel_count;
    job.statuses = reinterpret_cast<int32_t*>(job.residuals + job.frames);
    return job;
  }

  const DeviceProgram& program_;
  Context& context_;
  const Stream upload_ = make_stream(), compute_ = make_stream(), download_ = make_stream();
  Stage stages_[kDepth];
  DeviceMemory states_[2];
  size_t started_ = 0, finished_ = 0;
};

}  // namespace

std::unique_ptr<Pipeline> make_pipeline(const DeviceProgram& program, Context& context,
                                        size_t frames) {
  return std::make_unique<OverlappedPipeline>(program, context, frames);
}

}  // namespace csgan::cuda
