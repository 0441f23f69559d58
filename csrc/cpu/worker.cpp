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

}  // namespace

Worker::Worker(const Plan& plan, bool is_caller)
    : plan_(plan),
      is_caller_(is_caller),
      workspace_(plan.memory.size * plan.grouped().frames + kSlack),
      scratch_(std::max(plan.single().scratch_size, plan.grouped().scratch_size) + kSlack),
      statuses_(plan.grouped().frames) {}

float* Worker::buffer(int32_t index, size_t frame) const {
  if (index == kNone) return nullptr;
  const MemoryPlan& memory = plan_.memory;
  return workspace_.data() + memory.offsets[index] * capacity_ + frame * memory.strides[index];
}

void Worker::run(const Schedule& schedule, const Job& job, size_t first, size_t count,
                 Interruption& interruption, const Team* team) {
  // A few milliseconds even if each weight comes from main memory, counting each instruction as at
  // least a short one.
  constexpr double kWorkBetweenPolls = 1e7, kLeastWork = 2e3;
  const Program& program = plan_.program;
  const FlushDenormals flush;
  capacity_ = schedule.frames;
  load(job, first, count);
  size_t snapshot = 0;
  const auto visit = [&](size_t index) {
    const Step& step = schedule.steps[index];
    const Instruction& instruction = step.instruction;
    if (step.layer) {
      execute(step, count, team);
    } else {
      for (size_t frame = 0; frame < count; ++frame) {
        exchange(instruction, job, frame, first + frame, snapshot);
      }
      snapshot += instruction.op == Op::kSnapshot;
    }
    unpolled_work_ += (step.effort + kLeastWork) * count;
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
  const size_t end = job.next_state ? program.instructions.size() : plan_.cold_end;
  if (walk(program, 0, end, job.loop_limit, visit, settled)) {
    store(job, first, count);
  }
}

void Worker::load(const Job& job, size_t first, size_t count) {
  const size_t readings = plan_.program.reading_count();
  for (size_t frame = 0; frame < count; ++frame) {
    float* frame_readings = buffer(plan_.program.readings, frame);
    const Readings given = job.readings.from((first + frame) * readings);
    for (size_t index = 0; index < readings; ++index) frame_readings[index] = given.rounded(index);
    const bool valid = all_within(frame_readings, readings, kMaxReading);
    statuses_.data()[frame] = valid ? CSGAN_FRAME_OK : CSGAN_FRAME_INVALID_INPUT;
  }
}

void Worker::execute(const Step& step, size_t count, const Team* team) {
  size_t parts = team ? team->scratches.size() : 1;
  if (team && !plan_.shuffled) {
    parts = size_t(std::min<double>(parts, count_parts(step.cost.cycles(count, plan_.bandwidth))));
  }
  const Instruction& instruction = step.instruction;
  const Epilogue& epilogue = instruction.epilogue;
  step.layer->run(
      {count,
       buffer(instruction.src),
       {buffer(instruction.aux[0]), buffer(instruction.aux[1]), buffer(instruction.aux[2])},
       {buffer(instruction.dst), epilogue.scale, step.bias, buffer(epilogue.addend),
        buffer(epilogue.gate), buffer(epilogue.residual), epilogue.activation, epilogue.alpha},
       step.period,
       scratch(),
       statuses_.data(),
       parts,
       team});
}

// The instructions that read or write the caller's arrays, for one frame of the group.
void Worker::exchange(const Instruction& instruction, const Job& job, size_t frame, size_t in_job,
                      size_t snapshot) const {
  const Program& program = plan_.program;
  const size_t state = in_job * plan_.state_size, part = state + 1 + size_t(instruction.count);
  float* dst = buffer(instruction.dst, frame);
  if (instruction.op == Op::kSnapshot && job.history) {
    const size_t slot = in_job * program.snapshots + snapshot;
    copy_out(instruction.src, frame, job.history + slot * program.pixel_count());
  } else if (instruction.op == Op::kKeep && job.next_state) {
    copy_out(instruction.src, frame, job.next_state + part);
  } else if (instruction.op == Op::kRecall && job.previous_state &&
             job.previous_state[state] == 1) {
    std::copy_n(job.previous_state + part, program.buffers[instruction.dst], dst);
  } else if (instruction.op == Op::kRemainders) {
    const size_t readings = program.reading_count();
    for (size_t index = 0; index <= readings; ++index) {
      dst[index] = job.readings.remainder(in_job * readings, readings, index);
    }
  }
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
    if (!job.statuses && !job.next_state) continue;
    int32_t status = statuses_.data()[frame];
    const bool finite = all_within(buffer(program.image, frame), pixels, kLargest) &&
                        all_within(buffer(program.residual, frame), 1, kLargest);
    if (status == CSGAN_FRAME_OK && !finite) status = CSGAN_FRAME_DIVERGED;
    if (job.statuses) job.statuses[first + frame] = status;
    if (job.next_state)
      job.next_state[(first + frame) * plan_.state_size] = status == CSGAN_FRAME_OK;
  }
}

}  // namespace csgan::cpu
