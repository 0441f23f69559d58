#include "cuda/block_schedule.h"

#include <algorithm>
#include <map>

namespace csgan::cuda {
namespace {

// One warp sums this much sooner than the block could meet, and leaves the others free.
constexpr uint32_t kMaxWarpSum = 1024;

bool overlap(const std::vector<Footprint::Span>& some, const std::vector<Footprint::Span>& others) {
  for (const Footprint::Span& a : some) {
    for (const Footprint::Span& b : others) {
      if (a.begin < b.end && b.begin < a.end) return true;
    }
  }
  return false;
}

bool conflict(const Footprint& a, const Footprint& b) {
  return overlap(a.writes, b.writes) || overlap(a.writes, b.reads) || overlap(a.reads, b.writes);
}

bool sums_across_block(const Step& step) {
  return step.kind == Kind::kSumSquares && step.size > kMaxWarpSum;
}

// A step with a barrier inside it needs the whole block.
uint32_t threads_for(const Step& step, uint32_t threads) {
  if (sums_across_block(step) || step.kind == Kind::kSnapshot || step.kind >= Kind::kBegin) {
    return threads;
  }
  if (step.kind == Kind::kSumSquares) return kWarpSize;
  return std::min<uint32_t>(round_up(step.size, kWarpSize), threads);
}

}  // namespace

void schedule_block_steps(Step* steps, const std::vector<Footprint>& footprints, uint32_t threads) {
  std::vector<size_t> level_of(footprints.size());
  std::map<size_t, std::vector<Step>> levels;
  for (size_t index = 0; index < footprints.size(); ++index) {
    for (size_t earlier = 0; earlier < index; ++earlier) {
      const bool shares_scratch =
          sums_across_block(steps[index]) && sums_across_block(steps[earlier]);
      if (shares_scratch || conflict(footprints[index], footprints[earlier])) {
        level_of[index] = std::max(level_of[index], level_of[earlier] + 1);
      }
    }
    levels[level_of[index]].push_back(steps[index]);
  }

  for (auto& [level, members] : levels) {
    uint32_t first = 0;
    for (Step& step : members) {
      const uint32_t count = threads_for(step, threads);
      if (first + count > threads) first = 0;
      step.crew = {uint16_t(first), uint16_t(count), level > 0 && &step == members.data()};
      first += count;
      *steps++ = step;
    }
  }
}

}  // namespace csgan::cuda
