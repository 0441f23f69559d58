// A program made ready for one instruction set: a layer for each instruction, chosen once for
// single frames and once for groups. Fewer multiplies mean larger weights, which pays only when
// several frames share each fetch of them.
#pragma once

#include <map>

#include "core/memory_plan.h"
#include "cpu/cost.h"
#include "cpu/layer.h"

namespace csgan::cpu {

struct Step {
  Instruction instruction;
  double effort;                 // its instruction_effort
  bool joined = false;           // the step before it does its work
  const Layer* layer = nullptr;  // also null for REPEAT, and for what touches the caller's arrays
  Cost cost = {};
  const float* bias = nullptr;
  size_t period = 1;
};

struct Schedule {
  size_t frames;            // the most that it runs at once
  std::vector<Step> steps;  // one for each instruction
  size_t scratch_size = 0;
};

class Plan {
 public:
  // A `shuffle` other than zero is for tests. It numbers a plan that ignores costs, and shares each
  // layer among threads however small it is.
  Plan(const Kernels& kernels, const Program& program, size_t shuffle);

  const Kernels& kernels;
  const Program& program;
  const MemoryPlan memory;
  const bool shuffled;
  const double bandwidth;  // of the weights, in bytes a cycle
  const size_t cold_end;   // the instructions from here on serve only the next frame's state
  const size_t state_size = program.state_size();

  // Depends on the size of the call alone, so that results do not depend on the number of threads.
  const Schedule& schedule_for(size_t frames) const {
    return frames < least_grouped_ ? single_ : grouped_;
  }
  double frame_cycles() const { return frame_cycles_; }  // for a single frame
  // How many times as fast one frame could be, with threads enough to share each layer.
  double sharing_gain() const { return sharing_gain_; }
  const Schedule& single() const { return single_; }
  const Schedule& grouped() const { return grouped_; }

 private:
  friend class Planner;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::map<std::pair<int32_t, size_t>, AlignedArray<float>> biases_;  // by constant and period
  Schedule single_, grouped_;
  size_t least_grouped_ = 2;
  double frame_cycles_ = 0, sharing_gain_ = 1;
};

}  // namespace csgan::cpu
