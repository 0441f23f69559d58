// Estimates, good enough to rank the ways of computing a layer. They are never measured, so that a
// decoder makes the same choices, and gives the same bits, every time that it is loaded. A cycle
// here is the time of one multiply-add on a vector.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"

namespace csgan::cpu {

struct Cost {
  double cycles_per_frame = 0;
  double weight_bytes = 0;  // read once for a group of frames

  double cycles(size_t frames, double bytes_per_cycle) const {
    const double arithmetic = cycles_per_frame * frames, transfer = weight_bytes / bytes_per_cycle;
    // Prefetching hides most of the shorter one.
    return std::max(arithmetic, transfer) + 0.3 * std::min(arithmetic, transfer);
  }
};

// How fast the weights of a file of this size arrive: from L2, from a core's share of L3, or more
// and more from main memory. Packed, they take about twice the room.
inline double bytes_per_cycle(double bytes) {
  constexpr double kInL2 = 192 << 10, kInL3 = 2 << 20, kBeyondL3 = 6 << 20;
  const double missed = std::clamp((bytes - kInL3) / (kBeyondL3 - kInL3), 0.0, 1.0);
  return bytes < kInL2 ? 40 : 1 / ((1 - missed) / 20 + missed / 5);
}

// Into how many parts threads may cut a layer. Handing over a smaller one, and moving its data
// between cores, can cost more than it saves.
inline double count_parts(double cycles) {
  constexpr double kLeastCycles = 3e4;
  return std::max(1.0, std::floor(cycles / kLeastCycles));
}

// One call of Kernels::multiply.
inline double multiply_cycles(const Kernels& kernels, double rows, size_t depth, size_t columns) {
  const size_t vectors = divide_up(columns, kernels.lanes);
  const double panels = std::max<size_t>(1, vectors * kernels.lanes / kernels.panel_width);
  // A tile one vector wide waits for its loads, and a low one for its last multiply-add.
  const double step = std::max(rows * (vectors == 1 ? 1.25 : vectors), 6 * panels);
  return depth * step + 3 * rows * vectors + 25 * panels * std::ceil(rows / kernels.tile_rows) + 50;
}

}  // namespace csgan::cpu
