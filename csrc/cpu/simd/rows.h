// Products that touch only the rows of weights that meet a non-zero value.
#pragma once

#include "cpu/simd/dot.h"

namespace csgan::cpu::CSGAN_ISA {

inline void add_rows(const float* matrix, size_t stride, size_t length, const Entry* entries,
                     size_t count, float* dst) {
  for (size_t first = 0; first < count; first += kRowsAtOnce) {
    const float* rows[kRowsAtOnce];
    Vec factors[kRowsAtOnce];
    CSGAN_UNROLL
    for (int row = 0; row < kRowsAtOnce; ++row) {
      const Entry& entry = entries[least(first + row, count - 1)];
      rows[row] = opaque(matrix + entry.index * stride);
      factors[row] = splat(first + row < count ? entry.value : 0);
    }
    const auto step = [&](size_t index, auto vectors, size_t left) __attribute__((always_inline)) {
      Vec sums[vectors.value];
      const auto each = [&](auto body) __attribute__((always_inline)) {
        CSGAN_UNROLL
        for (int part = 0; part < vectors.value; ++part) body(sums[part], part * kLanes);
      };
      each([&](Vec& sum, int at) { sum = load(dst + index + at); });
      CSGAN_UNROLL
      for (int row = 0; row < kRowsAtOnce; ++row) {
        const float* const line = opaque(rows[row] + index);
        each([&](Vec& sum, int at) {
          sum = multiply_add(factors[row], load_up_to(line + at, left), sum);
        });
      }
      each([&](Vec sum, int at) { store_up_to(dst + index + at, sum, left); });
    };
    constexpr int kVectors = 4;  // in flight, to hide the latency of a multiply-add
    size_t index = 0;
    for (; index + kVectors * kLanes <= length; index += kVectors * kLanes)
      step(index, Int<kVectors>{}, kLanes);
    for (; index + 2 * kLanes <= length; index += 2 * kLanes) step(index, Int<2>{}, kLanes);
    for (; index < length; index += kLanes) step(index, Int<1>{}, length - index);
  }
}

inline void dot_rows(const float* matrix, size_t stride, size_t length, const Entry* entries,
                     size_t count, const float* vector, float* dst) {
  const Segment whole = {0, int32_t(length)};
  dot_rows_by_columns<1>(
      0, count, [&](size_t row) { return matrix + entries[row].index * stride; }, vector, 0, &whole,
      1, [&](size_t row, int, float total) { dst[entries[row].index] = total; });
}

}  // namespace csgan::cpu::CSGAN_ISA
