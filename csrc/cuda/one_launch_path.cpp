#include "cuda/one_launch_path.h"

#include "cuda/direct_layout.h"

namespace csgan::cuda {
namespace {

OneLaunchProgram without_steps(const DeviceProgram& program, int cluster_size) {
  return {nullptr,
          program.device_phases,
          uint32_t(program.steps.size()),
          uint32_t(program.phases.size()),
          program.layout,
          uint32_t(cluster_size),
          uint32_t(program.device.one_launch_threads)};
}

}  // namespace

bool OneLaunchPath::fits(const DeviceProgram& program, int cluster_size) {
  const OneLaunchProgram launch = without_steps(program, cluster_size);
  if (one_launch_shared_bytes(launch) > program.device.shared_bytes) return false;
  return cluster_size == 1 || (program.device.has_clusters && one_launch_cluster_fits(launch));
}

OneLaunchPath::OneLaunchPath(const DeviceProgram& program, int cluster_size, cudaStream_t stream)
    : program_(without_steps(program, cluster_size)) {
  const DirectTarget target{1, program.device.one_launch_threads, cluster_size, true};
  std::vector<Step> steps = program.steps;
  for (Step& step : steps) {
    if (step.kind != Kind::kProduct) continue;
    step.direct =
        choose_direct_layout(step.product, program.phases.data(), target, 0, kThreadTileCount - 1);
  }
  steps_ = upload(steps.data(), steps.size() * sizeof(Step), stream);
  program_.steps = static_cast<const Step*>(steps_.get());
}

void OneLaunchPath::run(const Batch& batch, const Submission& submission) const {
  const int32_t* stop = submission.waiter ? submission.waiter->stop_flag() : nullptr;
  launch_whole_decode(program_, batch, stop, submission.stream);
}

}  // namespace csgan::cuda
