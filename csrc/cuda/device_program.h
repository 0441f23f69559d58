// A program made ready for one GPU: its steps, and its constants packed in device memory.
#pragma once

#include <vector>

#include "cuda/device.h"
#include "cuda/runtime.h"
#include "cuda/steps.h"

namespace csgan::cuda {

// What the host knows of a step beside what its kernel needs.
struct StepInfo {
  int shape = -1;  // for a product, its place in DeviceProgram::shapes
  // Block steps that always run one after another share a launch. The first has their number,
  // and the rest have zero.
  uint32_t block_steps = 0;
  // On the first product of a data step that is small enough to fuse: A and P', not packed.
  const float* matrix = nullptr;
  const float* gain = nullptr;

  bool fusable() const { return matrix != nullptr; }
};

struct DeviceProgram {
  // GPU `device.index` must be current. `half` adds weights in half precision.
  DeviceProgram(const Program& program, const Device& device, bool half);

  const Program& program;
  const Device device;
  FrameLayout layout;
  std::vector<Step> steps;
  std::vector<StepInfo> infos;
  // Each instruction's first step. A data step has two, its products; any other has one.
  std::vector<size_t> first_steps;
  // The first step of each group of products that differ only in their weights and buffers, and so
  // share a choice of kernel. A data step's two products are one after the other here too.
  std::vector<size_t> shapes;
  bool has_settling_loops = false;  // whether any REPEAT has a src
  std::vector<Phase> phases;
  const Step* device_steps = nullptr;
  const Phase* device_phases = nullptr;
  // The batch sizes that have kernels of their own, rising. The last one fills the workspace.
  std::vector<uint32_t> capacities;
  std::vector<DeviceMemory> memory;
};

}  // namespace csgan::cuda
