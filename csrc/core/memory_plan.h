// Places a program's buffers in one workspace, sharing memory between those never live together.
#pragma once

#include <vector>

#include "core/program.h"

namespace csgan {

// In floats, for one frame. Every number is a multiple of 16. For G frames at once, frame f of
// buffer b can sit at `offsets[b] * G + f * strides[b]` or at `f * size + offsets[b]`.
struct MemoryPlan {
  std::vector<size_t> offsets;
  std::vector<size_t> strides;  // each buffer's size, rounded up
  size_t size = 0;
};

// An instruction's dst shares memory with one of its inputs only if they are the same buffer.
MemoryPlan plan_memory(const Program& program);

}  // namespace csgan
