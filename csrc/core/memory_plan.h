// Places a program's buffers in one workspace, sharing memory between those never live together.
#pragma once

#include <vector>

#include "core/program.h"

namespace csgan {

// The floats between two frames of a buffer: an odd number of cache lines, so that the same
// element of neighbouring frames falls in different sets of a cache.
constexpr size_t frame_stride(size_t size) {
  return round_up(size, kCacheLineFloats) | kCacheLineFloats;
}

// In floats, for one frame. Every number is a multiple of 16. For G frames at once, frame f of
// buffer b can sit at `offsets[b] * G + f * strides[b]` or at `f * size + offsets[b]`.
struct MemoryPlan {
  std::vector<size_t> offsets;
  std::vector<size_t> strides;  // each buffer's frame_stride
  size_t size = 0;
};

// An instruction's dst shares memory with one of its inputs only if they are the same buffer.
MemoryPlan plan_memory(const Program& program);

}  // namespace csgan
