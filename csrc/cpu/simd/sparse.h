// Products that touch only the rows of weights that meet a non-zero value.
#pragma once

#include "cpu/simd/epilogue.h"

namespace csgan::cpu::CSGAN_ISA {

constexpr size_t kSparsePanelWidth = kSparsePanelVectors * kLanes;

// The processor cannot guess which rows come next.
template <int kVectors>
CSGAN_INLINE void prefetch_row(const float* weights, const Entry& entry) {
  const float* row = weights + size_t(entry.index) * (kVectors * kLanes);
  CSGAN_UNROLL
  for (int offset = 0; offset < kVectors * kLanes; offset += 16) __builtin_prefetch(row + offset);
}

// Calls body(Int<vectors>, weights, first column, columns) for each panel.
template <class Body>
CSGAN_INLINE void for_sparse_panels(const Panels& panels, Body body) {
  for (size_t column = 0; column < panels.columns; column += kSparsePanelWidth) {
    const size_t columns = least(kSparsePanelWidth, panels.columns - column);
    with_constant<1, kSparsePanelVectors>(vectors_in(columns), [&](auto vectors) {
      body(vectors, panels.data + column * panels.depth, column, columns);
    });
  }
}

// One row fetches its own weights ahead. Several rows find a slab in L1, and meanwhile share the
// fetching of the next.
template <int kVectors, bool kOneRow>
void multiply_entries(const SparseRows& given, const float* weights) {
  constexpr size_t kWidth = kVectors * kLanes;
  const SparseRows rows = given;
  const uint32_t* bound = rows.bounds;
  for (size_t slab = 0; slab < rows.slabs; ++slab) {
    const size_t slab_bytes = rows.slab_depth * kWidth * sizeof(float);
    const size_t step =
        kOneRow ? 0 : least<size_t>(64, slab_bytes / (bound[rows.count] - *bound + 1));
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
        kOneRow ? prefetch_row<kVectors>(weights, entry[kEntriesAhead])
                : prefetch_to_l2(prefetch += step);
        const float* line = weights + size_t(entry->index) * kWidth;
        CSGAN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[vector] += entry->value * load(line + vector * kLanes);
        }
      }
      CSGAN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) store(kept + vector * kLanes, sums[vector]);
    }
  }
}

inline void multiply_sparse(const SparseRows& rows, const Panels& panels, const Output& out) {
  for_sparse_panels(panels, [&](auto vectors, const float* weights, size_t first, size_t columns) {
    rows.count == 1 ? multiply_entries<vectors.value, true>(rows, weights)
                    : multiply_entries<vectors.value, false>(rows, weights);
    finish_rows(out, rows.sums, vectors.value * kLanes, rows.targets, rows.count, first, columns);
  });
}

inline void project_sparse(const Entry* entries, size_t count, const Panels& panels,
                           const float* vector, float* sums, float* dst) {
  for_sparse_panels(panels, [&](auto vectors, const float* weights, size_t first, size_t columns) {
    constexpr int kVectors = vectors.value;
    Vec values[kVectors];
    CSGAN_UNROLL
    for (int index = 0; index < kVectors; ++index) {
      values[index] = load_up_to(vector + first + index * kLanes, columns - index * kLanes);
    }
    for (size_t entry = 0; entry < count; ++entry) {
      prefetch_row<kVectors>(weights, entries[entry + kEntriesAhead]);
      const float* line = weights + size_t(entries[entry].index) * (kVectors * kLanes);
      Vec parts[2] = {first ? load(sums + entry * kLanes) : Vec{}, Vec{}};
      CSGAN_UNROLL
      for (int index = 0; index < kVectors; ++index) {
        parts[index % 2] += values[index] * load(line + index * kLanes);
      }
      store(sums + entry * kLanes, parts[0] + parts[1]);
    }
  });
  constexpr int kGroup = kEntriesAhead;
  for (size_t first = 0; first < count; first += kGroup) {
    Vec group[kGroup];
    CSGAN_UNROLL
    for (int index = 0; index < kGroup; ++index)
      group[index] = load(sums + (first + index) * kLanes);
    float totals[16];
    sum_lanes(group, totals);
    for (size_t index = first; index < least(count, first + kGroup); ++index) {
      dst[entries[index].index] = totals[index - first];
    }
  }
}

}  // namespace csgan::cpu::CSGAN_ISA
