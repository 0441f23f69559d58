// Products whose vectors run along the depth. They need no packing, and waste no lanes when there
// are few columns: thin last layers, and both halves of the data step.
#pragma once

#include "cpu/simd/vector.h"

namespace csgan::cpu::CSGAN_ISA {

constexpr int kDotColumns = 3;
constexpr int dot_height(int columns) { return 9 * columns < kRegisters ? 8 : 4; }

// Rows to fetch meanwhile, if any. A step uses less than a cache line, so two rows can take turns.
struct Ahead {
  uintptr_t row = 0, swap = 0;

  CSGAN_INLINE void fetch(size_t index) {
    if (row) prefetch_to_l2((row ^= swap) + index * sizeof(float));
  }
};

// totals[c][r] = rows[r] . columns[c]. A row is `segments`; a column is the same, end to end.
template <int kColumns, int kRows = dot_height(kColumns)>
CSGAN_INLINE void dot_tile(const float* const (&rows)[kRows], const float* columns,
                           size_t column_stride, const Segment* segments, size_t segment_count,
                           Ahead ahead, float (&totals)[kColumns][16]) {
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
      ahead.fetch(index);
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
template <int kColumns, class RowAt, class AheadAt, class Emit>
CSGAN_INLINE void dot_rows_by_columns(size_t begin, size_t end, RowAt row_at, const float* columns,
                                      size_t column_stride, const Segment* segments,
                                      size_t segment_count, AheadAt ahead_at, Emit emit) {
  constexpr int kRows = dot_height(kColumns);
  for (; begin < end; begin += kRows) {
    const float* rows[kRows];
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = row_at(least(begin + row, end - 1));
    float totals[kColumns][16];
    dot_tile<kColumns>(rows, columns, column_stride, segments, segment_count, ahead_at(), totals);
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

// Calls body(first, Int<count>) for groups of up to kDotColumns columns.
template <class Body>
CSGAN_INLINE void for_column_groups(size_t columns, Body body) {
  for (size_t first = 0; first < columns; first += kDotColumns) {
    with_constant<1, kDotColumns>(columns - first, [&](auto count) { body(first, count); });
  }
}

inline void multiply_thin(const Rows& given, const Segment* segments, size_t segment_count,
                          Strided<const float> weights, float* dst) {
  const Rows rows = given;
  for_column_groups(weights.count, [&](size_t first, auto count) {
    dot_rows_by_columns<count.value>(
        0, rows.count, [&](size_t row) { return rows.src + rows.starts[row]; },
        weights.data + first * weights.stride, weights.stride, segments, segment_count,
        [] { return Ahead{}; },
        [&](size_t row, int column, float total) {
          dst[rows.targets[row] + first + column] = total;
        });
  });
}

// Both functions below work through stretches of this many columns, so that a stretch of every
// frame stays in L2 and a stretch of eight rows of the matrix in L1.
constexpr size_t kStretch = 1024;

// While the tiles work on some rows, they share out the fetching of the next `count`. A lone group
// of frames is bound by fetching anyway, which the processor's own prefetching does better.
class NextRows {
 public:
  CSGAN_INLINE NextRows(Strided<const float> matrix, size_t first, size_t count, size_t frames)
      : matrix_(matrix),
        next_(first),
        end_(frames > kDotColumns ? least(first + count, matrix.count) : 0),
        two_at_once_(frames < 4 * kDotColumns) {}

  CSGAN_INLINE Ahead operator()() {
    if (next_ >= end_) return {};
    const uintptr_t row = address(next_++);
    return {row, two_at_once_ && next_ < end_ ? row ^ address(next_++) : 0};
  }

 private:
  CSGAN_INLINE uintptr_t address(size_t row) const {
    return reinterpret_cast<uintptr_t>(matrix_.data + row * matrix_.stride);
  }

  const Strided<const float> matrix_;
  size_t next_;
  const size_t end_;
  const bool two_at_once_;
};

inline void project(Strided<const float> matrix, Strided<const float> vectors, size_t length,
                    Strided<float> products) {
  for (size_t start = 0; start < length; start += kStretch) {
    const Segment stretch = {int32_t(start), int32_t(least(kStretch, length - start))};
    for (size_t begin = 0; begin < matrix.count; begin += 8) {
      NextRows next(matrix, begin + 8, 8, vectors.count);
      for_column_groups(vectors.count, [&](size_t first, auto count) {
        dot_rows_by_columns<count.value>(
            begin, least(begin + 8, matrix.count),
            [&](size_t row) { return matrix.data + row * matrix.stride; },
            vectors.data + first * vectors.stride + start, vectors.stride, &stretch, 1,
            [&] { return next(); },
            [&](size_t row, int frame, float total) {
              float& product = products.data[(first + frame) * products.stride + row];
              product = start == 0 ? total : product + total;
            });
      });
    }
  }
}

// kRows rows of the matrix, added in order to `length` values of kFrames frames.
template <int kRows, int kFrames>
CSGAN_INLINE void combine_tile(const float* matrix, size_t matrix_stride, const float* amounts,
                               size_t amount_stride, float scale, const float* base, float* out,
                               size_t out_stride, size_t length, Ahead ahead) {
  Vec factors[kFrames][kRows];
  CSGAN_UNROLL
  for (int index = 0; index < kFrames * kRows; ++index) {
    const int frame = index / kRows, row = index % kRows;
    factors[frame][row] = splat(scale * amounts[frame * amount_stride + row]);
  }
  const auto step = [&](size_t index, size_t count) __attribute__((always_inline)) {
    ahead.fetch(index);
    Vec sums[kFrames];
    CSGAN_UNROLL
    for (int frame = 0; frame < kFrames; ++frame) {
      sums[frame] = base ? load_up_to(base + frame * out_stride + index, count) : Vec{};
    }
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec value = in_register(load_up_to(matrix + row * matrix_stride + index, count));
      CSGAN_UNROLL
      for (int frame = 0; frame < kFrames; ++frame) {
        sums[frame] = multiply_add(factors[frame][row], value, sums[frame]);
      }
    }
    CSGAN_UNROLL
    for (int frame = 0; frame < kFrames; ++frame) {
      store_up_to(out + frame * out_stride + index, sums[frame], count);
    }
  };
  size_t index = 0;
  for (; index + kLanes <= length; index += kLanes) step(index, kLanes);
  if (index < length) step(index, length - index);
}

inline void combine(Strided<const float> matrix, Strided<const float> amounts, size_t length,
                    float scale, const float* base, Strided<float> out) {
  constexpr int kRows = kRegisters / 4;  // times kDotColumns frames, their factors fill 3/4 of them
  for (size_t start = 0; start < length; start += kStretch) {
    for (size_t row = 0; row < matrix.count;) {
      const size_t left = matrix.count - row, corner = row * matrix.stride + start;
      const float* from = row == 0 ? base : out.data;
      NextRows next({matrix.data + start, matrix.count, matrix.stride}, row + kRows, kRows,
                    out.count);
      const auto add_rows = [&](auto rows) {
        for_column_groups(out.count, [&](size_t first, auto frames) {
          const size_t offset = first * out.stride + start;
          combine_tile<rows.value, frames.value>(
              matrix.data + corner, matrix.stride, amounts.data + first * amounts.stride + row,
              amounts.stride, scale, from ? from + offset : nullptr, out.data + offset, out.stride,
              least(kStretch, length - start), next());
        });
        row += rows.value;
      };
      left >= kRows ? add_rows(Int<kRows>{}) : left >= 3 ? add_rows(Int<3>{}) : add_rows(Int<1>{});
    }
  }
}

// Each pass projects on some rows while it adds up the rows before them, so that the transfer from
// memory never pauses. The first pass adds nothing, and the last projects for nothing.
inline void stream_step(Strided<const float> matrix, size_t length, const float* x, const float* y,
                        float scale, float* misfit, float* out) {
  Vec factors[kStreamRows] = {};
  const float* added = matrix.data;
  for (size_t first = 0;; first += kStreamRows) {
    const bool last = first == matrix.count;
    const float* const projected = last ? added : matrix.data + first * matrix.stride;
    Vec sums[kStreamRows] = {};
    // The rows may all fall in one set of the cache, so each line is used up at once.
    const auto step = [&](size_t index, auto vectors, size_t count) __attribute__((always_inline)) {
      Vec pixels[vectors.value], totals[vectors.value];
      const auto each = [&](auto body) __attribute__((always_inline)) {
        CSGAN_UNROLL
        for (int part = 0; part < vectors.value; ++part) body(part, index + part * kLanes);
      };
      each([&](int part, size_t at) {
        pixels[part] = load_up_to(x + at, count);
        totals[part] = load_up_to(out + at, count);
      });
      CSGAN_UNROLL
      for (int row = 0; row < kStreamRows; ++row) {
        each([&](int part, size_t at) {
          sums[row] = multiply_add(
              pixels[part], load_up_to(projected + row * matrix.stride + at, count), sums[row]);
        });
      }
      CSGAN_UNROLL
      for (int row = 0; row < kStreamRows; ++row) {
        each([&](int part, size_t at) {
          totals[part] = multiply_add(
              factors[row], load_up_to(added + row * matrix.stride + at, count), totals[part]);
        });
      }
      each([&](int part, size_t at) { store_up_to(out + at, totals[part], count); });
    };
    size_t index = 0;
    for (; index + kCacheLineFloats <= length; index += kCacheLineFloats) {
      step(index, Int<kCacheLineFloats / kLanes>{}, kLanes);
    }
    for (; index < length; index += kLanes) step(index, Int<1>{}, length - index);
    if (last) return;
    float products[16];
    sum_lanes(sums, products);
    CSGAN_UNROLL
    for (int row = 0; row < kStreamRows; ++row) {
      misfit[first + row] = y[first + row] - products[row];
      factors[row] = splat(scale * misfit[first + row]);
    }
    added = projected;
  }
}

}  // namespace csgan::cpu::CSGAN_ISA
