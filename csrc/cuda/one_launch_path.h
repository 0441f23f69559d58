// Runs a whole decode as one kernel. It needs no workspace in global memory.
#pragma once

#include "cuda/device_program.h"
#include "cuda/kernels.h"
#include "cuda/path.h"

namespace csgan::cuda {

class OneLaunchPath final : public Path {
 public:
  static bool fits(const DeviceProgram& program, int cluster_size);

  OneLaunchPath(const DeviceProgram& program, int cluster_size, cudaStream_t stream);
  void run(const Batch& batch, const Submission& submission) const override;

 private:
  OneLaunchProgram program_;
  DeviceMemory steps_;
};

}  // namespace csgan::cuda
