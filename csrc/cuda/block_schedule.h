// Arranges a run of block steps so that independent ones run side by side, on different warps. A
// small step is all latency, so a run takes as long as its longest chain.
#pragma once

#include <vector>

#include "cuda/steps.h"

namespace csgan::cuda {

// The parts of a frame that a step touches.
struct Footprint {
  struct Span {
    size_t begin;
    size_t end;
  };
  std::vector<Span> reads;
  std::vector<Span> writes;
};

// Reorders `steps`, which have these footprints, and gives each its Crew among `threads`. Running
// them one by one in the new order gives the same result too.
void schedule_block_steps(Step* steps, const std::vector<Footprint>& footprints, uint32_t threads);

}  // namespace csgan::cuda
