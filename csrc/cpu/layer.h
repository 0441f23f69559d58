// An instruction made ready for the CPU: its weights packed and its addresses worked out.
#pragma once

#include <memory>

#include "core/memory_plan.h"
#include "cpu/kernels.h"

namespace csgan::cpu {

// One run on a group of frames. Each pointer is to the first frame of its buffer.
struct Call {
  size_t frames;
  const float* src;
  float* aux[3];
  Output out;
  size_t period;  // out.bias has been repeated to this length, a multiple of its own
  float* scratch;
  int32_t* statuses;
};

// Immutable, and shared by threads and by instructions that differ only in buffers and epilogue.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void run(const Call& call) const = 0;
  // Floats of Call::scratch that it needs for up to `frames` frames.
  virtual size_t scratch_size(size_t /*frames*/) const { return 0; }
};

// The epilogue as a pass of its own over dst, for the layers that do not fuse it.
void finish_in_place(const Kernels& kernels, const Call& call, size_t size);

// An estimate, good enough to rank the ways of computing a layer. It is never measured, so that a
// decoder makes the same choices, and gives the same bits, every time that it is loaded.
struct Cost {
  double cycles_per_frame = 0;
  double weight_bytes = 0;  // read once for a group of frames

  double cycles(size_t frames, double bytes_per_cycle) const {
    const double arithmetic = cycles_per_frame * frames, transfer = weight_bytes / bytes_per_cycle;
    // Prefetching hides most of the shorter one.
    return arithmetic > transfer ? arithmetic + 0.4 * transfer : transfer + 0.4 * arithmetic;
  }
};

// The cycles that Kernels::multiply takes for each row.
inline double multiply_cycles(const Kernels& kernels, size_t depth, size_t columns) {
  const size_t vectors = divide_up(columns, kernels.lanes);
  // Two multiply-adds a cycle; a tile one vector wide waits for its loads.
  return (depth * (vectors == 1 ? 0.65 : 0.5) + 2) * vectors;
}

}  // namespace csgan::cpu
