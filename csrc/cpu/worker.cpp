#include "cpu/worker.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/denormals.h"

namespace csgan::cpu {
namespace {

// Whether every value's magnitude is at most `limit`, which NaN's is not. Comparing bits as
// integers lets the compiler use vectors.
bool all_within(const float* values, size_t count, float limit) {
  int32_t most, beyond = 0;
  std::memcpy(&most, &limit, sizeof most);
  for (size_t index = 0; index < count; ++index) {
    int32_t bits;
    std::memcpy(&bits, values + index, sizeof bits);
    beyond |= most - (bits & 0x7FFFFFFF);
  }
  return beyond >= 0;
}

size_t workspace_size(const Plan& plan, const Schedule& schedule) {
  return plan.memory.size * schedule.frames + schedule.scratch_size + kSlack;
}

}  // namespace

Worker::Worker(const Plan& plan, bool is_caller)
    : plan_(plan),
      is_caller_(is_caller),
      workspace_(
          std::max(workspace_size(plan, plan.single()), workspace_size(plan, plan.grouped()))),
      statuses_(plan.grouped().frames) {}

float* Worker::buffer(int32_t index, size_t frame) const {
  if (index == kNone) return nullptr;
  const MemoryPlan& memory = plan_.memory;
  return workspace_.data() + memory.offsets[index] * capacity_ + frame * memory.strides[index];
}

void Worker::run(const Schedule& schedule, const Job& job, size_t first, size_t count,
                 Interruption& interruption) {
  // A few milliseconds of arithmetic, counting each instruction as at least a short one.
  constexpr double kWorkBetweenPolls = 2e8, kLeastWork = 2e3;
  const Program& program = plan_.program;
  const FlushDenormals flush;
  capacity_ = schedule.frames;
  load(job, first, count);
  size_t snapshot = 0;
  const auto visit = [&](size_t index) {
    const Instruction& instruction = program.instructions[index];
    const Step& step = schedule.steps[index];
    if (step.layer) {
      execute(instruction, step, count);
    } else if (job.history) {
      for (size_t frame = 0; frame < count; ++frame) {
        const size_t slot = (first + frame) * program.snapshots + snapshot;
        copy_out(instruction.src, frame, job.history + slot * program.pixel_count());
      }
      ++snapshot;
    }
    unpolled_work_ += (step.work + kLeastWork) * count;
    if (unpolled_work_ < kWorkBetweenPolls) return true;
    unpolled_work_ = 0;
    if (is_caller_) flush.suspended([&] { interruption.poll(); });
    return !interruption.raised();
  };
  const auto settled = [&](int32_t remaining) {
    for (size_t frame = 0; frame < count; ++frame) {
      const bool invalid = statuses_.data()[frame] == CSGAN_FRAME_INVALID_INPUT;
      if (!invalid && !(*buffer(remaining, frame) <= 0)) return false;
    }
    return !job.history;
  };
  if (walk(program, 0, program.instructions.size(), job.loop_limit, visit, settled)) {
    store(job, first, count);
  }
}

void Worker::load(const Job& job, size_t first, size_t count) {
  const size_t readings = plan_.program.reading_count();
  for (size_t frame = 0; frame < count; ++frame) {
    float* frame_readings = buffer(plan_.program.readings, frame);
    std::copy_n(job.readings + (first + frame) * readings, readings, frame_readings);
    const bool valid = all_within(frame_readings, readings, kMaxReading);
    statuses_.data()[frame] = valid ? CSGAN_FRAME_OK : CSGAN_FRAME_INVALID_INPUT;
  }
}

void Worker::execute(const Instruction& instruction, const Step& step, size_t count) {
  const Epilogue& epilogue = instruction.epilogue;
  step.layer->run(
      {count,
       buffer(instruction.src),
       {buffer(instruction.aux[0]), buffer(instruction.aux[1]), buffer(instruction.aux[2])},
       {buffer(instruction.dst), epilogue.scale, step.bias, buffer(epilogue.addend),
        buffer(epilogue.gate), buffer(epilogue.residual), epilogue.activation, epilogue.alpha},
       step.period,
       workspace_.data() + plan_.memory.size * capacity_,
       statuses_.data()});
}

void Worker::copy_out(int32_t source, size_t frame, float* destination) const {
  const size_t size = plan_.program.buffers[source];
  if (statuses_.data()[frame] == CSGAN_FRAME_INVALID_INPUT) {
    std::fill_n(destination, size, NAN);
  } else {
    std::copy_n(buffer(source, frame), size, destination);
  }
}

void Worker::store(const Job& job, size_t first, size_t count) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const Program& program = plan_.program;
  const size_t pixels = program.pixel_count();
  for (size_t frame = 0; frame < count; ++frame) {
    copy_out(program.image, frame, job.images + (first + frame) * pixels);
    if (job.residuals) copy_out(program.residual, frame, job.residuals + first + frame);
    if (!job.statuses) continue;
    const int32_t status = statuses_.data()[frame];
    const bool finite = all_within(buffer(program.image, frame), pixels, kLargest) &&
                        all_within(buffer(program.residual, frame), 1, kLargest);
    job.statuses[first + frame] =
        status == CSGAN_FRAME_OK && !finite ? CSGAN_FRAME_DIVERGED : status;
  }
}

}  // namespace csgan::cpu
