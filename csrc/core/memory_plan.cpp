#include "core/memory_plan.h"

#include <algorithm>

#include "core/demands.h"
#include "core/error.h"

namespace csgan {
namespace {

// In instructions; the readings arrive at -1, and the outputs leave after the last one.
struct Lifetime {
  int32_t buffer = kNone;  // stays so for a buffer that nothing uses
  int32_t first = 0;
  int32_t last = 0;
};

std::vector<Lifetime> find_lifetimes(const Program& program) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  std::vector<std::pair<int32_t, int32_t>> loops;  // first and last instruction, outermost first
  const auto use = [&](int32_t buffer, int32_t time) {
    Lifetime& lifetime = lifetimes[buffer];
    if (lifetime.buffer == kNone) lifetime = {buffer, time, time};
    // What is made before a loop and used inside it has to last through every pass.
    for (const auto& [first, last] : loops) {
      if (lifetime.first < first) time = std::max(time, last);
    }
    lifetime.last = std::max(lifetime.last, time);
  };

  use(program.readings, -1);
  const int32_t count = int32_t(program.instructions.size());
  for (int32_t time = 0; time < count; ++time) {
    const Instruction& instruction = program.instructions[time];
    if (instruction.op == Op::kRepeat) loops.emplace_back(time + 1, time + instruction.length);
    for_each_input(instruction, [&](int32_t buffer) { use(buffer, time); });
    if (instruction.dst != kNone) use(instruction.dst, time);
    while (!loops.empty() && loops.back().second == time) loops.pop_back();
  }
  use(program.image, count);
  use(program.residual, count);

  const auto unused = [](const Lifetime& lifetime) { return lifetime.buffer == kNone; };
  lifetimes.erase(std::remove_if(lifetimes.begin(), lifetimes.end(), unused), lifetimes.end());
  return lifetimes;
}

}  // namespace

MemoryPlan plan_memory(const Program& program) {
  MemoryPlan plan;
  plan.offsets.resize(program.buffers.size());
  for (const int32_t size : program.buffers) plan.strides.push_back(frame_stride(size));

  // Largest first, each in the lowest gap among the placed buffers that it is live with.
  std::vector<Lifetime> lifetimes = find_lifetimes(program);
  std::stable_sort(lifetimes.begin(), lifetimes.end(), [&](const Lifetime& a, const Lifetime& b) {
    return plan.strides[a.buffer] > plan.strides[b.buffer];
  });
  std::vector<Lifetime> placed;  // by offset
  for (const Lifetime& lifetime : lifetimes) {
    const size_t size = plan.strides[lifetime.buffer];
    size_t offset = 0;
    for (const Lifetime& other : placed) {
      if (other.last < lifetime.first || lifetime.last < other.first) continue;
      if (offset + size <= plan.offsets[other.buffer]) break;
      offset = std::max(offset, plan.offsets[other.buffer] + plan.strides[other.buffer]);
    }
    plan.offsets[lifetime.buffer] = offset;
    plan.size = std::max(plan.size, offset + size);
    const auto below = [&](const Lifetime& other) { return plan.offsets[other.buffer] <= offset; };
    placed.insert(std::partition_point(placed.begin(), placed.end(), below), lifetime);
    if (plan.size > workspace_limit(program)) {
      fail(CSGAN_ERROR_FORMAT, "the decoder needs a workspace of over ", workspace_limit(program),
           " values for one frame, which is the limit for a file of ", program.file.size(),
           " bytes");
    }
  }
  return plan;
}

}  // namespace csgan
