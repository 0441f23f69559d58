// Products with a row-major matrix that is read where it lies: both halves of the data step.
#pragma once

#include "cpu/simd/dot.h"

namespace csgan::cpu::CSGAN_ISA {

// The frames take turns on a block of the matrix while it is in L1. Its rows may all fall in the
// same sets of the cache, so they are few. Times kDotColumns frames, they fill 3/4 of the
// registers.
constexpr int kBlockRows = kRegisters / 4;
constexpr size_t kBlockWidth = 512;
// Blocks follow one another along the rows, as those are fetched fastest, but only for a stretch of
// the columns that keeps the frames in L2.
constexpr size_t kStretch = 4 * kBlockWidth;

// Fetches the next block, a little with each step of each tile. Where a step uses less than a cache
// line, the even and the odd rows take turns.
class NextBlock {
 public:
  CSGAN_INLINE NextBlock(const float* first, size_t stride, size_t frames)
      : at_(reinterpret_cast<uintptr_t>(first)),
        stride_(stride * sizeof(float)),
        turn_(kTurns > 1 ? stride_ : 0),
        step_(sizeof(Vec) / ((frames + kDotColumns - 1) / kDotColumns) + 1) {}

  // A lone frame is bound by fetching, which the processor's own prefetching does better.
  template <int kFrames>
  CSGAN_INLINE void fetch() {
    if constexpr (kFrames > 1) {
      CSGAN_UNROLL
      for (int row = 0; row < kBlockRows; row += kTurns) prefetch_to_l2(at_ + row * stride_);
      at_ += step_ + turn_;
      turn_ = -turn_;
    }
  }

 private:
  static constexpr int kTurns = sizeof(Vec) < kCacheLine ? 2 : 1;
  uintptr_t at_, stride_, turn_, step_;
};

// Calls body(column, width, NextBlock&) for the blocks of one stretch, from `row` down.
template <class Body>
CSGAN_INLINE void for_each_block(Strided<const float> matrix, size_t row, size_t start, size_t end,
                                 size_t frames, Body body) {
  const size_t width = frames > 1 ? kBlockWidth : kStretch;
  size_t column = start;
  do {
    const bool last = column + width >= end;
    // Fetching from a page that is not there takes hundreds of cycles, every time.
    const size_t next_row = last && row + 2 * kBlockRows <= matrix.count ? row + kBlockRows : row;
    NextBlock next(matrix.data + next_row * matrix.stride + (last ? start : column + width),
                   row + kBlockRows <= matrix.count ? matrix.stride : 0, frames);
    body(column, least(width, end - column), next);
  } while ((column += width) < end);
}

// Calls step(index, floats left) for each vector of `length` floats.
template <int kFrames, class Step>
CSGAN_INLINE void sweep(size_t length, NextBlock& given, Step step) {
  NextBlock next = given;
  size_t index = 0;
  for (; index + kLanes <= length; index += kLanes) {
    next.fetch<kFrames>();
    step(index, kLanes);
  }
  if (index < length) step(index, length - index);
  given = next;
}

// totals[f][r] = rows[r] * frame f, lane by lane, over some columns. It `resumes` from `totals`.
template <int kFrames, int kRows>
CSGAN_INLINE void project_tile(const float* const (&rows)[kRows], const float* frames,
                               size_t frame_stride, size_t column, size_t width, bool resumes,
                               NextBlock& next, Vec (*totals)[kRows]) {
  Vec sums[kFrames][kRows] = {};
  const auto each = [&](auto body) __attribute__((always_inline)) {
    CSGAN_UNROLL
    for (int at = 0; at < kFrames * kRows; ++at)
      body(sums[at / kRows][at % kRows], totals[at / kRows][at % kRows]);
  };
  if (resumes) each([](Vec& sum, Vec total) { sum = total; });
  sweep<kFrames>(width, next, [&](size_t index, size_t left) __attribute__((always_inline)) {
    Vec pixels[kFrames];
    CSGAN_UNROLL
    for (int frame = 0; frame < kFrames; ++frame)
      pixels[frame] = load_up_to(frames + frame * frame_stride + column + index, left);
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Vec value = load_up_to(rows[row] + column + index, left);
      if constexpr (kFrames > 1) value = in_register(value);
      CSGAN_UNROLL
      for (int frame = 0; frame < kFrames; ++frame)
        sums[frame][row] = multiply_add(value, pixels[frame], sums[frame][row]);
    }
  });
  each([](Vec sum, Vec& total) { total = sum; });
}

// A short last block repeats its last row.
template <int kRows, int kMostFrames>
CSGAN_INLINE void project_blocks(Strided<const float> matrix, Strided<const float> vectors,
                                 size_t length, Strided<float> products) {
  for (size_t start = 0; start < length; start += kStretch) {
    for (size_t begin = 0; begin < matrix.count; begin += kRows) {
      const float* rows[kRows];
      CSGAN_UNROLL
      for (int row = 0; row < kRows; ++row)
        rows[row] = matrix.data + least(begin + row, matrix.count - 1) * matrix.stride;
      Vec sums[kMaxGroup][kRows];
      const auto add_block = [&](size_t column, size_t width, NextBlock& next) {
        for_column_groups<kMostFrames>(vectors.count, [&](size_t first, auto frames) {
          project_tile<frames.value>(rows, vectors.data + first * vectors.stride, vectors.stride,
                                     column, width, column > start, next, sums + first);
        });
      };
      for_each_block(matrix, begin, start, least(start + kStretch, length), vectors.count,
                     add_block);
      for (size_t frame = 0; frame < vectors.count; ++frame) {
        float totals[16];
        sum_lanes(sums[frame], totals);
        float* const product = products.data + frame * products.stride + begin;
        CSGAN_UNROLL
        for (int row = 0; row < kRows; ++row) {
          if (begin + row < matrix.count)
            product[row] = start == 0 ? totals[row] : product[row] + totals[row];
        }
      }
    }
  }
}

inline void project(Strided<const float> matrix, Strided<const float> vectors, size_t length,
                    Strided<float> products) {
  vectors.count == 1 ? project_blocks<kRowsAtOnce, 1>(matrix, vectors, length, products)
                     : project_blocks<kBlockRows, kDotColumns>(matrix, vectors, length, products);
}

// kRows rows of the matrix, added in order to `length` values of kFrames frames.
template <int kRows, int kFrames>
CSGAN_INLINE void combine_tile(const float* matrix, size_t matrix_stride, const float* amounts,
                               size_t amount_stride, float scale, float* out, size_t out_stride,
                               size_t length, NextBlock& next) {
  Vec factors[kFrames][kRows];
  CSGAN_UNROLL
  for (int index = 0; index < kFrames * kRows; ++index) {
    const int frame = index / kRows, row = index % kRows;
    factors[frame][row] = splat(scale * amounts[frame * amount_stride + row]);
  }
  sweep<kFrames>(length, next, [&](size_t index, size_t left) __attribute__((always_inline)) {
    Vec sums[kFrames];
    CSGAN_UNROLL
    for (int frame = 0; frame < kFrames; ++frame)
      sums[frame] = load_up_to(out + frame * out_stride + index, left);
    CSGAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec value = in_register(load_up_to(matrix + row * matrix_stride + index, left));
      CSGAN_UNROLL
      for (int frame = 0; frame < kFrames; ++frame)
        sums[frame] = multiply_add(factors[frame][row], value, sums[frame]);
    }
    CSGAN_UNROLL
    for (int frame = 0; frame < kFrames; ++frame)
      store_up_to(out + frame * out_stride + index, sums[frame], left);
  });
}

inline void combine(Strided<const float> matrix, Strided<const float> amounts, size_t length,
                    float scale, const float* base, Strided<float> out) {
  for (size_t start = 0; start < length; start += kStretch) {
    const size_t end = least(start + kStretch, length), bytes = (end - start) * sizeof(float);
    for (size_t frame = 0; base != out.data && frame < out.count; ++frame) {
      const size_t offset = frame * out.stride + start;
      base ? __builtin_memcpy(out.data + offset, base + offset, bytes)
           : __builtin_memset(out.data + offset, 0, bytes);
    }
    for (size_t row = 0; row < matrix.count;) {
      const auto add_rows = [&](auto rows) {
        const auto add_block = [&](size_t column, size_t width, NextBlock& next) {
          for_column_groups(out.count, [&](size_t first, auto frames) {
            combine_tile<rows.value, frames.value>(
                matrix.data + row * matrix.stride + column, matrix.stride,
                amounts.data + first * amounts.stride + row, amounts.stride, scale,
                out.data + first * out.stride + column, out.stride, width, next);
          });
        };
        for_each_block(matrix, row, start, end, out.count, add_block);
        row += rows.value;
      };
      const size_t left = matrix.count - row;
      left >= kBlockRows ? add_rows(Int<kBlockRows>{})
      : left >= 3        ? add_rows(Int<3>{})
                         : add_rows(Int<1>{});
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
