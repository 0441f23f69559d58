// Products that leave out the zeros of the left matrix. No two rows have the same zeros, so a tile
// is one row high and as wide as the registers allow, and each multiply-add loads its own weights.
// Only L1 can feed that, so the rows take turns on a small block of a panel.
#pragma once

#include "cpu/simd/epilogue.h"

namespace csgan::cpu::CSGAN_ISA {

CSGAN_INLINE size_t block_depth(size_t depth) { return (depth - 1) / sparse_blocks(depth) + 1; }

// Bit i of masks[block * rows.count + row] says that value i of that block of the row is not zero.
inline void find_nonzeros(const Rows& rows, size_t depth, uint64_t* masks) {
  for (size_t first = 0, block = block_depth(depth); first < depth; first += block) {
    const size_t count = least(block, depth - first);
    for (size_t row = 0; row < rows.count; ++row) {
      const float* const values = rows.src + rows.starts[row] + first;
      uint64_t mask = 0;
      for (size_t index = 0; index < count; index += kLanes)
        mask |= uint64_t(nonzero_lanes(load(values + index))) << index;
      *masks++ = mask & ((uint64_t(1) << count) - 1);
    }
  }
}

template <int kVectors>
__attribute__((noinline)) void multiply_sparse_panel(const Rows& given, const uint64_t* masks,
                                                     const SparsePanel& panel, const Output& out) {
  constexpr size_t kWidth = kVectors * kLanes;
  const Rows rows = given;
  alignas(Vec) float products[kSparseRows][kWidth];
  const float* weights = panel.data;
  // The rows share the fetching of the next block, a little with each value that is not zero.
  // About half of them are, and the rest of the step is for a block that has fewer.
  const size_t step = least(kCacheLine, 2 * sizeof products[0] / rows.count + 2);
  for (size_t first = 0, block = block_depth(panel.depth); first < panel.depth; first += block) {
    const float* const following = weights + least(block, panel.depth - first) * kWidth;
    uintptr_t prefetch = reinterpret_cast<uintptr_t>(following);
    // Fetching from a page that is not there takes hundreds of cycles, every time.
    const size_t ahead = size_t(panel.end - following) < block * kWidth ? 0 : step;
    for (size_t row = 0; row < rows.count; ++row) {
      Vec sums[kVectors] = {};
      const auto each = [&](auto body) __attribute__((always_inline)) {
        CSGAN_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) body(sums[vector], vector * kLanes);
      };
      if (first) each([&](Vec& sum, int at) { sum = load(products[row] + at); });
      const float* const values = opaque(rows.src + rows.starts[row] + first);
      for (uint64_t mask = *masks++; mask; mask &= mask - 1) {
        const size_t index = unsigned(__builtin_ctzll(mask));
        const float* const line = opaque(weights + index * kWidth);
        const Vec value = splat(values[index]);
        prefetch_to_l2(prefetch += ahead);
        each([&](Vec& sum, int at) { sum = multiply_add(value, load(line + at), sum); });
      }
      each([&](Vec sum, int at) { store(products[row] + at, sum); });
    }
    weights = following;
  }
  finish(out, {products[0], rows.count, kWidth}, nullptr, rows.targets, panel.first_column,
         panel.columns);
}

inline void multiply_sparse(const Rows& rows, const uint64_t* masks, const SparsePanel& panel,
                            const Output& out) {
  with_constant<1, sparse_width(kLanes) / kLanes>(vectors_in(panel.columns), [&](auto vectors) {
    multiply_sparse_panel<vectors.value>(rows, masks, panel, out);
  });
}

}  // namespace csgan::cpu::CSGAN_ISA
