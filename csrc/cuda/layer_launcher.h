// Launches the layers path's kernel for a step.
#pragma once

#include "cuda/device_program.h"
#include "cuda/direct_layout.h"
#include "cuda/kernels.h"

namespace csgan::cuda {

// A Workspace's memory, zeroed, with room for the program's largest capacity.
class WorkspaceMemory {
 public:
  WorkspaceMemory(const DeviceProgram& program, cudaStream_t stream);
  float* frames() const { return static_cast<float*>(frames_.get()); }
  CallState* call() const { return static_cast<CallState*>(call_.get()); }

 private:
  DeviceMemory frames_;
  DeviceMemory call_;
};

class LayerLauncher {
 public:
  // `letters` are as in Plan.
  LayerLauncher(const DeviceProgram& program, uint32_t capacity, std::string letters);
  void set_letter(size_t shape, char letter);
  LayerLaunch prepare(const WorkspaceMemory& memory, cudaStream_t stream, bool overlap) const;

  // The instructions go between these two. Small steps next to either one share its launch.
  void launch_begin(const LayerLaunch& launch, const Batch& batch) const;
  void launch_end(const LayerLaunch& launch) const;
  // Returns how many steps to move on by: two after a fused data step.
  size_t launch_step(const LayerLaunch& launch, size_t index) const;
  void launch_instruction(const LayerLaunch& launch, size_t instruction) const;

 private:
  DirectTarget target() const;
  DataStep data_step(const Workspace& workspace, size_t index) const;

  const DeviceProgram& program_;
  uint32_t capacity_;
  std::string letters_;
  std::vector<DirectLayout> layouts_;  // for each shape
};

}  // namespace csgan::cuda
