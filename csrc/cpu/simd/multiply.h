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

// One stretch of the depth of one panel.
struct Slab {
  const float* weights;
  size_t odd_rows;
  const int32_t* offsets;
  size_t depth;
  size_t first_column;
  size_t columns;
  bool resumes;    // dst holds the sums of the slabs before this one
  bool completes;  // no slab follows
  // Several tiles share the fetching of the next slab, so that its transfer hides behind
  // arithmetic. A lone tile fetches just ahead of itself.
  uintptr_t prefetch;
  size_t prefetch_step;
};

template <int kRows, int kVectors, class Body>
CSGAN_INLINE void for_each_sum(Vec (&sums)[kRows][kVectors], Body body) {
  CSGAN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    CSGAN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) body(sums[row][vector], row, vector * kLanes);
  }
}

// Calls body(sum, its place in an array that is indexed as dst is, its vector in the row).
template <int kRows, int kVectors, class Float, class Body>
CSGAN_INLINE void for_each_place(Vec (&sums)[kRows][kVectors], Float* array, const int32_t* targets,
                                 Body body) {
  targets = opaque(targets);
  CSGAN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    Float* const start = opaque(array + targets[row]);
    CSGAN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector)
      body(sums[row][vector], start + vector * kLanes, vector);
  }
}

template <int kRows, int kVectors>
CSGAN_INLINE void accumulate(Vec (&sums)[kRows][kVectors], const float* src,
                             const int32_t* row_starts, Slab& slab) {
  const float* starts[kRows];
  CSGAN_UNROLL
  for (int row = 0; row < kRows; ++row) starts[row] = opaque(src + row_starts[row]);
  const auto step = [&](const float* weights, ptrdiff_t offset) __attribute__((always_inline)) {
    Vec weight[kVectors];
    CSGAN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      weight[vector] = in_register(load(weights + vector * kLanes));
    }
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec value = splat(starts[row][offset]);
      CSGAN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = multiply_add(value, weight[vector], sums[row][vector]);
      }
    }
  };
  const float* weights = slab.weights;
  const size_t odd_rows = slab.odd_rows, prefetch_step = slab.prefetch_step;
  uintptr_t prefetch = slab.prefetch;
  for (const int32_t *offset = slab.offsets, *end = offset + slab.depth; offset != end; ++offset) {
    if constexpr (kVectors > 1) prefetch_to_l2(prefetch += prefetch_step);
    step(weights, *offset);
    if (++offset == end) break;
    if constexpr (kVectors > 1) prefetch_to_l2(prefetch + odd_rows * sizeof(float));
    step(opaque(weights) + odd_rows, *offset);
    weights += kVectors * kLanes;
  }
  slab.prefetch = prefetch;
}

// Rows [begin, end), a multiple of kRows, times one slab.
template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tiles(const Rows& rows, size_t begin, size_t end,
                                              Slab& slab, const Output& out,
                                              const SimpleEpilogue& simple) {
  for (; begin < end; begin += kRows) {
    const int32_t* const targets = rows.targets + begin;
    const size_t first = slab.first_column, columns = slab.columns;
    // With nothing to scale, the sums start from the bias.
    const bool starts_biased = simple.applies && simple.scale == 1;
    const auto add_bias = [&](Vec(&sums)[kRows][kVectors], auto add)
                              __attribute__((always_inline)) {
                                CSGAN_UNROLL
                                for (int vector = 0; vector < kVectors; ++vector) {
                                  const Vec bias = simple.bias_at(first + vector * kLanes);
                                  CSGAN_UNROLL
                                  for (int row = 0; row < kRows; ++row)
                                    sums[row][vector] = add(sums[row][vector], bias);
                                }
                              };
    Vec sums[kRows][kVectors] = {};
    if (slab.resumes) {
      for_each_place(sums, out.dst + first, targets,
                     [](Vec& sum, float* place, int) { sum = load(place); });
    } else if (starts_biased && simple.bias) {
      add_bias(sums, [](Vec, Vec bias) { return bias; });
    }
    accumulate(sums, rows.src, rows.starts + begin, slab);

    if (slab.completes && !simple.is_identity) {
      if (!simple.applies) {
        alignas(Vec) float products[kRows][kVectors * kLanes];
        for_each_sum(sums, [&](Vec sum, int row, int at) { store(products[row] + at, sum); });
        finish(out, {products[0], kRows, kVectors * kLanes}, nullptr, targets, first, columns);
        continue;
      }
      if (!starts_biased)
        add_bias(sums,
                 [&](Vec sum, Vec bias) { return multiply_add(sum, splat(simple.scale), bias); });
      if (simple.addend) {
        for_each_place(sums, simple.addend + first, targets,
                       [](Vec& sum, const float* place, int) { sum += load(place); });
      }
      if (simple.gate) {
        for_each_place(sums, simple.gate + first, targets, [&](Vec& sum, const float* place, int) {
          sum = load(place) > 0 ? sum : sum * simple.slope;
        });
      } else if (simple.slope == 0) {
        for_each_sum(sums, [&](Vec& sum, int, int) { sum = larger(Vec{}, sum); });
      } else if (simple.slope != 1) {
        for_each_sum(sums, [&](Vec& sum, int, int) { sum = simple.bend(sum); });
      }
    }
    if (__builtin_expect(columns == kVectors * kLanes, 1)) {
      for_each_place(sums, out.dst + first, targets,
                     [](Vec sum, float* place, int) { store(place, sum); });
      continue;
    }
    for_each_place(sums, out.dst + first, targets,
                   [&](Vec sum, float* place, int vector) __attribute__((always_inline)) {
                     vector < kVectors - 1 ? store(place, sum)
                                           : store_first(place, sum, columns % kLanes);
                   });
  }
}

// Rows [begin, end) times one slab. The last two tiles share their rows, since a low one would wait
// for each multiply-add before the next.
template <int kVectors>
CSGAN_INLINE void multiply_slab(const Rows& rows, size_t begin, size_t end, Slab slab,
                                const float* limit, const Output& out,
                                const SimpleEpilogue& simple) {
  constexpr size_t kMost = tile_rows(kVectors);
  const size_t tiles = (end - begin + kMost - 1) / kMost;
  constexpr size_t kBytesAhead = 1024;
  if (tiles == 1) slab.prefetch = reinterpret_cast<uintptr_t>(slab.weights) + kBytesAhead;
  constexpr size_t kRowBytes = sizeof(Vec) * kVectors;
  slab.prefetch_step = uint32_t(kRowBytes + tiles - 1) / uint32_t(tiles);
  // Fetching from a page that is not there takes hundreds of cycles, every time. This bound is a
  // little loose, so that it need not wait for the division.
  if (slab.prefetch + (kRowBytes + tiles) * (slab.depth + 1) / 2 >
      reinterpret_cast<uintptr_t>(limit)) {
    slab.prefetch = reinterpret_cast<uintptr_t>(slab.weights);
    slab.prefetch_step = 0;
  }
  const size_t full = (end - begin) % kMost == 0 ? tiles : tiles - least<size_t>(tiles, 2);
  if (full) multiply_tiles<kMost, kVectors>(rows, begin, begin + full * kMost, slab, out, simple);
  for (begin += full * kMost; begin < end;) {
    const size_t height = end - begin > kMost ? (end - begin) / 2 : end - begin;
    with_constant<1, kMost>(height, [&](auto constant) {
      multiply_tiles<constant.value, kVectors>(rows, begin, begin + height, slab, out, simple);
    });
    begin += height;
  }
}

inline void multiply(const Rows& rows, const int32_t* offsets, const Panels& panels,
                     const Output& out) {
  // A slab of weights stays in the cache for all the tiles of a block, and a block of rows in L2
  // for all the panels. It is never so low that fetching the weights again would be felt.
  constexpr size_t kSlabDepth = 512, kBlockFloats = 48 * 1024, kLeastBlockRows = 96;
  const SimpleEpilogue simple(out);
  size_t block = rows.count;
  if (rows.count > kLeastBlockRows) {
    const size_t fitting = kBlockFloats / (panels.depth + 1) / 24 * 24;
    const size_t most = fitting < kLeastBlockRows ? kLeastBlockRows : fitting;
    const size_t blocks = (rows.count + most - 1) / most;
    block = (rows.count + blocks - 1) / blocks;
  }
  for (size_t begin = 0; begin < rows.count; begin += block) {
    const size_t end = least(begin + block, rows.count);
    const float* weights = panels.data;
    for (size_t column = 0, columns; column < panels.columns; column += columns) {
      columns = panels.columns - column;
      if (columns > kPanelWidth + kLanes) columns = kPanelWidth;
      with_constant<1, kPanelVectors + 1>(vectors_in(columns), [&](auto vectors) {
        size_t done = 0;
        do {
          const size_t left = panels.depth - done;
          const size_t depth = left > kSlabDepth * 5 / 4 ? kSlabDepth : left;
          const float* const following = weights + (depth + 1) / 2 * vectors.value * kLanes;
          multiply_slab<vectors.value>(
              rows, begin, end,
              {weights, panels.odd_rows, offsets + done, depth, column, columns, done > 0,
               depth == left, reinterpret_cast<uintptr_t>(following), 0},
              panels.end, out, simple);
          weights = following;
          done += depth;
        } while (done < panels.depth);
      });
    }
  }
}

}  // namespace csgan::cpu::CSGAN_ISA
