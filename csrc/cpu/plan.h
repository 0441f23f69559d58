// A program made ready for one instruction set: a layer for each instruction, chosen once for
// single frames and once for groups. Fewer multiplies mean larger weights, which pays only when
// several frames share each fetch of them.
#pragma once

#include <map>

#include "core/memory_plan.h"
#include "cpu/layer.h"

namespace csgan::cpu {

struct Step {
  const Layer* layer = nullptr;  // null for REPEAT, and for what touches the caller's arrays
  const float* bias = nullptr;
  size_t period = 1;
  double effort = 0;  // its instruction_effort
};

struct Schedule {
  size_t frames;            // the most that it runs at once
  std::vector<Step> steps;  // one for each instruction
  size_t scratch_size = 0;
};

class Plan {
 public:
  Plan(const Kernels& kernels, const Program& program);

  const Kernels& kernels;
  const Program& program;
  const MemoryPlan memory;
  const double work;  // for one frame, in multiply-adds
  const size_t state_size = program.state_size();

  // Depends on the size of the call alone, so that results do not depend on the number of threads.
  const Schedule& schedule_for(size_t frames) const {
    return frames < least_grouped_ ? single_ : grouped_;
  }
  const Schedule& single() const { return single_; }
  const Schedule& grouped() const { return grouped_; }

 private:
  friend class Planner;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::map<std::pair<int32_t, size_t>, AlignedArray<float>> biases_;  // by constant and period
  Schedule single_, grouped_;
  size_t least_grouped_ = 2;
};

}  // namespace csgan::cpu
