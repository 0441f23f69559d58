#include "cuda/path_maker.h"

#include <algorithm>
#include <cmath>

#include "core/self_test.h"
#include "cuda/layer_path.h"
#include "cuda/one_launch_path.h"

namespace csgan::cuda {
namespace {

// Half precision leaves about 1e-3. This allows for solvers that magnify it, and still catches a
// model whose values underflow.
constexpr float kHalfTestTolerance = 0.05f;

}  // namespace

const WorkspaceMemory& PathMaker::workspace() {
  if (!own_) own_.emplace(program_, stream_);
  return *own_;
}

std::unique_ptr<Path> PathMaker::make(const Plan& plan, uint32_t capacity, int32_t loop_limit) {
  if (plan.cluster_size > 0) {
    return std::make_unique<OneLaunchPath>(program_, plan.cluster_size, stream_);
  }
  const WorkspaceMemory& own = workspace();
  if (capturable_ && !captured_) captured_.emplace(program_, stream_);
  return std::make_unique<LayerPath>(program_, plan, capacity, loop_limit, own,
                                     captured_ ? *captured_ : own, stream_);
}

std::unique_ptr<Path> PathMaker::test(const Plan& plan, uint32_t capacity, Staging& staging) {
  std::unique_ptr<Path> path = make(plan, capacity, kTestLoopLimit);
  const uint32_t frames = std::min(capacity, 2u);
  if (own_) {
    // An earlier test's values would stand in for any that these kernels fail to write.
    constexpr int kNanByte = 0xff;
    const size_t bytes = sizeof(float) * frames * program_.layout.size;
    CSGAN_CUDA_CHECK(cudaMemsetAsync(own_->frames(), kNanByte, bytes, stream_));
  }
  const auto decode = [&](const Job& job) {
    const Batch batch = staging.load(slice(job, program_.layout, 0, frames));
    std::fill_n(batch.images, size_t{frames} * program_.layout.pixel_count, NAN);
    path->run(batch, {stream_});
    CSGAN_CUDA_CHECK(cudaStreamSynchronize(stream_));
    staging.unload();
  };
  replay_test_frame(program_.program, frames, decode, plan.uses_half() ? kHalfTestTolerance : 0);
  return path;
}

}  // namespace csgan::cuda
