// Products that touch only the rows of weights that meet a non-zero value.
#pragma once

#include "cpu/simd/dot.h"
#include "cpu/simd/epilogue.h"

namespace csgan::cpu::CSGAN_ISA {

// The rows find a slab in L1, and meanwhile share the fetching of the next.
template <int kVectors>
void multiply_entries(const SparseRows& given, const float* weights) {
  constexpr size_t kWidth = kVectors * kLanes;
  const SparseRows rows = given;
  const uint32_t* bound = rows.bounds;
  for (size_t slab = 0; slab < rows.slabs; ++slab) {
    const size_t slab_bytes = rows.slab_depth * kWidth * sizeof(float);
    const size_t step = least<size_t>(64, slab_bytes / (bound[rows.count] - *bound + 1));
    uintptr_t prefetch = reinterpret_cast<uintptr_t>(weights) + (slab + 1) * slab_bytes;
    for (size_t row = 0; row < rows.count; ++row, ++bound) {
      float* const kept = rows.sums + row * kWidth;
      Vec sums[kVectors];
      CSGAN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[vector] = slab ? load(kept + vector * kLanes) : Vec{};
      }
      const Entry* const end = rows.entries + bound[1];
      for (const Entry* entry = rows.entries + bound[0]; entry != end; ++entry) {
        prefetch_to_l2(prefetch += step);
        const float* line = weights + size_t(entry->index) * kWidth;
        CSGAN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[vector] =
              multiply_add(splat(entry->value), load(line + vector * kLanes), sums[vector]);
        }
      }
      CSGAN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) store(kept + vector * kLanes, sums[vector]);
    }
  }
}

inline void multiply_sparse(const SparseRows& rows, const Panels& panels, const Output& out) {
  constexpr size_t kWidth = kSparsePanelVectors * kLanes;
  for (size_t column = 0; column < panels.columns; column += kWidth) {
    const size_t columns = least(kWidth, panels.columns - column);
    with_constant<1, kSparsePanelVectors>(vectors_in(columns), [&](auto vectors) {
      multiply_entries<vectors.value>(rows, panels.data + column * panels.depth);
    });
    finish_rows(out, rows.sums, vectors_in(columns) * kLanes, rows.targets, rows.count, column,
                columns);
  }
}

// The processor's own prefetching is at its fastest with this many rows under way.
constexpr int kRowsAtOnce = 8;

inline void add_rows(const float* matrix, size_t stride, size_t length, const Entry* entries,
                     size_t count, float* dst) {
  for (size_t index = 0; index < length; index += kLanes)
    store_up_to(dst + index, Vec{}, length - index);
  for (size_t first = 0; first < count; first += kRowsAtOnce) {
    const float* rows[kRowsAtOnce];
    Vec factors[kRowsAtOnce];
    CSGAN_UNROLL
    for (int row = 0; row < kRowsAtOnce; ++row) {
      const Entry& entry = entries[least(first + row, count - 1)];
      rows[row] = opaque(matrix + entry.index * stride);
      factors[row] = splat(first + row < count ? entry.value : 0);
    }
    const auto step = [&](size_t index, size_t left) __attribute__((always_inline)) {
      Vec sums[2] = {load_up_to(dst + index, left), Vec{}};
      CSGAN_UNROLL
      for (int row = 0; row < kRowsAtOnce; ++row) {
        sums[row % 2] =
            multiply_add(factors[row], load_up_to(rows[row] + index, left), sums[row % 2]);
      }
      store_up_to(dst + index, sums[0] + sums[1], left);
    };
    size_t index = 0;
    for (; index + kLanes <= length; index += kLanes) step(index, kLanes);
    if (index < length) step(index, length - index);
  }
}

inline void dot_rows(const float* matrix, size_t stride, size_t length, const Entry* entries,
                     size_t count, const float* vector, float* dst) {
  const Segment whole = {0, int32_t(length)};
  dot_rows_by_columns<1>(
      0, count, [&](size_t row) { return matrix + entries[row].index * stride; }, vector, 0, &whole,
      1, [] { return Ahead{}; },
      [&](size_t row, int, float total) { dst[entries[row].index] = total; });
}

}  // namespace csgan::cpu::CSGAN_ISA
