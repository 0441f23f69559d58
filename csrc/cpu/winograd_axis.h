// One axis of a Winograd layer: where its tiles lie, and which of their points are needed.
//
// A convolution of stride 2 is one of stride 1 and half the taps on cells of two pixels, and a
// transposed one writes such cells. The pixels of a cell are its planes.
#pragma once

#include <vector>

#include "cpu/filter.h"

namespace csgan::cpu {

struct WinogradAxis {
  int32_t points, taps;
  // Tiles usually read overlapping cells. If they add, they write overlapping ones instead: the
  // adjoint form, in which a transposed convolution needs a cell fewer.
  bool adds;
  int32_t tiles;
  // The point at zero serves only a tile's first cell, and the one at infinity only its last. Where
  // that cell is outside the image, the point needs no multiplies.
  bool skips_first, skips_last;
  // Plane p of cell j is the pixel at origin + j * planes + p.
  struct Side {
    int32_t size, origin, planes;
  } in, out;
  // Tap t between two planes is the kernel's entry first_entry + t * entry_step + both planes.
  int32_t first_entry, entry_step;

  int32_t cells() const { return points - taps + 1; }  // from one tile to the next
  int32_t window() const { return adds ? cells() : points; }
  int32_t yield() const { return adds ? points : cells(); }
  // Whether the point can be left out of the first tile (1), of the last (2), or of neither (0).
  int32_t edge(int32_t point) const {
    return point == 0 && skips_first ? 1 : point == points - 1 && skips_last ? 2 : 0;
  }
  bool has_edge(int32_t edge) const { return edge == 0 || (edge == 1 ? skips_first : skips_last); }
  bool skips(int32_t edge, int32_t tile) const {
    return edge == 1 ? tile == 0 : edge == 2 && tile == tiles - 1;
  }
};

// Every tiling of the axis. Empty if its kernel, stride or dilation does not suit.
std::vector<WinogradAxis> winograd_axes(const Axis& axis, bool transposed, bool adds);

}  // namespace csgan::cpu
