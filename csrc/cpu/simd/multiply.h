// The matrix product behind dense layers and convolutions. A tile keeps some rows times a few
// vectors of columns in registers: each step loads a row of weights, and broadcasts one value for
// each row of the tile.
#pragma once

#include "cpu/simd/epilogue.h"

namespace csgan::cpu::CSGAN_ISA {

// Six rows of this many vectors, their weights and a broadcast just fill the registers.
constexpr int kPanelVectors = kRegisters / 8;
constexpr size_t kPanelWidth = kPanelVectors * kLanes;

// Each row needs a general register for its address, which allows eight on x86-64.
constexpr int tile_rows(int vectors) { return least(8, (kRegisters - vectors - 1) / vectors); }

// A single frame's products are so short that dividing by one would be felt.
constexpr size_t quotient(size_t value, size_t parts) { return parts > 1 ? value / parts : value; }

// One stretch of the depth of one panel.
struct Slab {
  const float* weights;
  const Segment* segments;
  const Segment* segments_end;
  size_t first_column;
  size_t columns;
  bool resumes;    // dst holds the sums of the slabs before this one
  bool completes;  // no slab follows
  // The tiles share the fetching of the next slab, so that its transfer hides behind arithmetic.
  uintptr_t prefetch;
  size_t prefetch_step;
};

template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tile(const Rows& rows, size_t first_row, Slab& slab,
                                             const Output& out) {
  const int32_t* targets = rows.targets + first_row;
  float* const dst = out.dst + slab.first_column;
  Vec sums[kRows][kVectors];
  CSGAN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    CSGAN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      sums[row][vector] = slab.resumes ? load(dst + targets[row] + vector * kLanes) : Vec{};
    }
  }

  const float* starts[kRows];
  CSGAN_UNROLL
  for (int row = 0; row < kRows; ++row) starts[row] = rows.src + rows.starts[first_row + row];
  const float* weights = slab.weights;
  uintptr_t prefetch = slab.prefetch;
  const size_t prefetch_step = slab.prefetch_step;
  for (const Segment* segment = slab.segments; segment != slab.segments_end; ++segment) {
    ptrdiff_t index = segment->offset;
    const ptrdiff_t end = index + segment->length;
    do {
      Vec weight[kVectors];
      CSGAN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        weight[vector] = in_register(load(weights + vector * kLanes));
      }
      weights += kVectors * kLanes;
      if constexpr (kVectors > 1) prefetch_to_l2(prefetch += prefetch_step);
      CSGAN_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Vec value = splat(starts[row][index]);
        CSGAN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] += value * weight[vector];
        }
      }
    } while (++index != end);
  }
  slab.prefetch = prefetch;

  const SimpleEpilogue simple(out);
  if (slab.completes && simple.applies && slab.columns == kVectors * kLanes) {
    CSGAN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vec bias = simple.bias_at(slab.first_column + vector * kLanes);
      CSGAN_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const size_t offset = targets[row] + vector * kLanes;
        store(dst + offset, simple(sums[row][vector], bias, slab.first_column + offset));
      }
    }
    return;
  }
  alignas(Vec) float products[kRows * kVectors * kLanes];
  CSGAN_UNROLL
  for (int index = 0; index < kRows * kVectors; ++index) {
    store(products + index * kLanes, sums[index / kVectors][index % kVectors]);
  }
  finish_rows(slab.completes ? out : Output{out.dst}, products, kVectors * kLanes, targets, kRows,
              slab.first_column, slab.columns);
}

// Rows [begin, end) times one slab, in tiles of nearly equal height.
template <int kVectors>
void multiply_slab(const Rows& rows, size_t begin, size_t end, Slab slab, const Output& out) {
  constexpr size_t kMost = tile_rows(kVectors);
  const size_t tiles = (end - begin + kMost - 1) / kMost;
  const size_t height = quotient(end - begin, tiles), taller = end - begin - height * tiles;
  slab.prefetch_step = least<size_t>(64, quotient(sizeof(Vec) * kVectors + tiles - 1, tiles));
  for (size_t tile = 0; tile < tiles; ++tile) {
    const size_t count = height + (tile < taller);
    with_constant<1, kMost>(count, [&](auto constant) {
      multiply_tile<constant.value, kVectors>(rows, begin, slab, out);
    });
    begin += count;
  }
}

inline void multiply(const Rows& rows, const Panels& panels, const Output& out) {
  // A block of rows stays in L2 while the panels pass by. It is never so low that fetching the
  // weights again for each block would be felt.
  constexpr size_t kBlockFloats = 48 * 1024, kLeastBlockRows = 96;
  size_t blocks = 1;
  if (rows.count > kLeastBlockRows) {
    const size_t fitting = kBlockFloats / (panels.depth + 1) / 24 * 24;
    const size_t most = fitting < kLeastBlockRows ? kLeastBlockRows : fitting;
    blocks = (rows.count + most - 1) / most;
  }
  const Segment* const segments_end = rows.segments + rows.segment_count;

  for (size_t block = 0; block < blocks; ++block) {
    const size_t begin = quotient(rows.count * block, blocks);
    const size_t end = quotient(rows.count * (block + 1), blocks);
    const float* weights = panels.data;
    for (size_t column = 0; column < panels.columns; column += kPanelWidth) {
      const size_t columns = least(kPanelWidth, panels.columns - column);
      const size_t vectors = vectors_in(columns);
      const Segment* next = rows.segments;
      do {
        const Segment* first = next;
        int32_t depth = 0;
        while (next != segments_end && depth + next->length <= kMaxSegment) depth += next++->length;
        const float* following = weights + depth * vectors * kLanes;
        const Slab slab = {weights,
                           first,
                           next,
                           column,
                           columns,
                           first != rows.segments,
                           next == segments_end,
                           reinterpret_cast<uintptr_t>(following),
                           0};
        with_constant<1, kPanelVectors>(vectors, [&](auto constant) {
          multiply_slab<constant.value>(rows, begin, end, slab, out);
        });
        weights = following;
      } while (next != segments_end);
    }
  }
}

}  // namespace csgan::cpu::CSGAN_ISA
