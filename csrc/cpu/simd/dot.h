// Products whose vectors run along the depth. They need no packing, and waste no lanes when there
// are few columns: thin last layers, and dense layers on one frame.
#pragma once

#include "cpu/simd/vector.h"

namespace csgan::cpu::CSGAN_ISA {

constexpr int kDotColumns = 3;
constexpr int dot_height(int columns) { return 9 * columns < kRegisters ? 8 : 4; }

// totals[c][r] = rows[r] . columns[c]. A row is `segments`; a column is the same, end to end.
template <int kColumns, int kRows = dot_height(kColumns)>
CSGAN_INLINE void dot_tile(const float* const (&rows)[kRows], const float* columns,
                           size_t column_stride, const Segment* segments, size_t segment_count,
                           float (&totals)[kColumns][16]) {
  Vec sums[kColumns][kRows] = {};
  const auto accumulate = [&](ptrdiff_t index, auto read) __attribute__((always_inline)) {
    Vec column_values[kColumns];
    CSGAN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      column_values[column] = read(columns + column * column_stride);
    }
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Vec value = read(rows[row] + index);
      if constexpr (kColumns > 1) value = in_register(value);
      CSGAN_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        sums[column][row] = multiply_add(value, column_values[column], sums[column][row]);
      }
    }
  };
  for (size_t segment = 0; segment < segment_count; ++segment) {
    ptrdiff_t index = segments[segment].offset;
    const ptrdiff_t end = index + segments[segment].length;
    for (; index + kLanes <= end; index += kLanes, columns += kLanes) {
      accumulate(index, [](const float* from) { return load(from); });
    }
    if (index < end) {
      accumulate(index, [&](const float* from) { return load_first(from, end - index); });
      columns += end - index;
    }
  }
  CSGAN_UNROLL
  for (int column = 0; column < kColumns; ++column) sum_lanes(sums[column], totals[column]);
}

// Calls emit(row, column, total) for rows [begin, end) and kColumns columns. A short last tile
// repeats its last row.
template <int kColumns, class RowAt, class Emit>
CSGAN_INLINE void dot_rows_by_columns(size_t begin, size_t end, RowAt row_at, const float* columns,
                                      size_t column_stride, const Segment* segments,
                                      size_t segment_count, Emit emit) {
  constexpr int kRows = dot_height(kColumns);
  for (; begin < end; begin += kRows) {
    const float* rows[kRows];
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = row_at(least(begin + row, end - 1));
    float totals[kColumns][16];
    dot_tile<kColumns>(rows, columns, column_stride, segments, segment_count, totals);
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (begin + row >= end) break;
      CSGAN_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        emit(begin + row, column, totals[column][row]);
      }
    }
  }
}

// Calls body(first, Int<count>) for groups of up to kMost columns. Four go as two pairs,
// since a lone column would wait for each multiply-add before the next.
template <int kMost = kDotColumns, class Body>
CSGAN_INLINE void for_column_groups(size_t columns, Body body) {
  for (size_t first = 0, count; first < columns; first += count) {
    count = least<size_t>(columns - first == 4 ? 2 : columns - first, kMost);
    with_constant<1, kMost>(count, [&](auto constant) { body(first, constant); });
  }
}

inline void multiply_thin(const Rows& given, const Segment* segments, size_t segment_count,
                          Strided<const float> weights, float* dst) {
  const Rows rows = given;
  for_column_groups(weights.count, [&](size_t first, auto count) {
    dot_rows_by_columns<count.value>(
        0, rows.count, [&](size_t row) { return rows.src + rows.starts[row]; },
        weights.data + first * weights.stride, weights.stride, segments, segment_count,
        [&](size_t row, int column, float total) {
          dst[rows.targets[row] + first + column] = total;
        });
  });
}

}  // namespace csgan::cpu::CSGAN_ISA
