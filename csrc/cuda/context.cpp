#include "cuda/context.h"

#include <algorithm>
#include <optional>

#include "cuda/path_maker.h"
#include "cuda/pipeline.h"

namespace csgan::cuda {
namespace {

class CudaContext final : public Context {
 public:
  CudaContext(const DeviceProgram& program, const std::vector<Plan>& plans)
      : program_(program),
        kernels_(format_plans(plans)),
        stagings_{Staging(program), Staging(program)} {
    for (size_t index = 0; index < plans.size(); ++index) {
      const Plan& plan = plans[index];
      const uint32_t capacity = program.capacities[index];
      paths_.push_back(maker_.test(plan, capacity, stagings_[0]));
      // A one-launch path takes any loop limit. Keeping it spares a cudaFree, which would wait for
      // all the GPU's streams, perhaps in the middle of a caller's capture.
      if (plan.cluster_size == 0) paths_.back() = maker_.make(plan, capacity, Job().loop_limit);
    }
    CSGAN_CUDA_CHECK(cudaStreamSynchronize(stream_.get()));
  }

  ~CudaContext() override {
    const DeviceScope scope(program_.device.index);
    cudaEventSynchronize(idle_.get());
  }

  const std::string& kernels() const override { return kernels_; }

  bool decode(const Job& job) override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    return decode_staged(job);
  }

  void enqueue(const Job& job, void* handle) override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    const auto stream = static_cast<cudaStream_t>(handle);
    cudaStreamCaptureStatus status;
    unsigned long long capture = 0;
    CSGAN_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, &capture));
    const Submission submission{stream, status != cudaStreamCaptureStatusNone};
    if (!submission.capturing) {
      // A graph's own allocations have no memory behind them until it runs, hence only here.
      require_reachable(program_.device.index,
                        {job.readings.data, job.images, job.residuals, job.statuses, job.history,
                         job.previous_state, job.next_state});
      return after(idle_, true, stream, [&] { submit(job, submission); });
    }
    // A capture may wait only for events that were recorded within it.
    const bool same_capture = last_capture_ == capture;
    after(capture_idle_, same_capture, stream, [&] { submit(job, submission); });
    last_capture_ = capture;
  }

  std::unique_ptr<Pipeline> create_pipeline(size_t frames) override {
    const DeviceScope scope(program_.device.index);
    scope.require();
    return make_pipeline(program_, *this, frames);
  }

 private:
  const Path& path_for(const Batch& batch) const {
    const std::vector<uint32_t>& capacities = program_.capacities;
    return *paths_[std::lower_bound(capacities.begin(), capacities.end(), batch.frames) -
                   capacities.begin()];
  }

  // Puts `work` on `stream` behind the previous call, whichever stream that was on. Even a call
  // that fails half-way may have left kernels in the workspace.
  template <class Work>
  static void after(const Event& previous, bool waits, cudaStream_t stream, Work work) {
    if (waits) CSGAN_CUDA_CHECK(cudaStreamWaitEvent(stream, previous.get(), 0));
    try {
      work();
    } catch (...) {
      cudaEventRecord(previous.get(), stream);
      throw;
    }
    CSGAN_CUDA_CHECK(cudaEventRecord(previous.get(), stream));
  }

  void submit(const Job& job, const Submission& submission) const {
    const size_t room = program_.capacities.back();
    for (size_t first = 0; first < job.frames; first += room) {
      const Batch batch = slice(job, program_.layout, first, std::min(room, job.frames - first));
      path_for(batch).run(batch, submission);
    }
  }

  // While the GPU works on one staging buffer, this thread empties and refills the other.
  bool decode_staged(const Job& job) {
    const Submission submission{stream_.get(), false, job.interrupted ? &waiter_ : nullptr};
    const size_t room = stagings_[0].room(job), rounds = divide_up(job.frames, room);
    waiter_.start(job);
    for (size_t round = 0; round <= rounds && !waiter_.interrupted(); ++round) {
      if (round < rounds) {
        Staging& staging = stagings_[round % 2];
        const size_t first = round * room;
        const Batch batch =
            staging.load(slice(job, program_.layout, first, std::min(room, job.frames - first)));
        after(idle_, true, submission.stream, [&] { path_for(batch).run(batch, submission); });
        CSGAN_CUDA_CHECK(cudaEventRecord(staging.ready(), submission.stream));
      }
      if (round > 0) {
        const Staging& staging = stagings_[(round - 1) % 2];
        waiter_.wait(staging.ready());
        if (!waiter_.interrupted()) staging.unload();
      }
    }
    if (waiter_.interrupted()) CSGAN_CUDA_CHECK(cudaStreamSynchronize(submission.stream));
    return !waiter_.interrupted();
  }

  const DeviceProgram& program_;
  const std::string kernels_;
  const Stream stream_ = make_stream();
  const Event idle_ = make_event();          // passes when the last call is done
  const Event capture_idle_ = make_event();  // the same within `last_capture_`
  std::optional<unsigned long long> last_capture_;
  Staging stagings_[2];
  Waiter waiter_;
  PathMaker maker_{program_, stream_.get(), true};
  std::vector<std::unique_ptr<Path>> paths_;  // for each capacity
};

}  // namespace

std::unique_ptr<Context> make_context(const DeviceProgram& program,
                                      const std::vector<Plan>& plans) {
  return std::make_unique<CudaContext>(program, plans);
}

}  // namespace csgan::cuda
