// Winograd's transforms, one axis at a time: down a strip's rows, and along the resulting lines.
// Each pass is a plain loop over vectors, whatever the channels and wherever the image ends.
#pragma once

#include "cpu/simd/epilogue.h"

namespace csgan::cpu::CSGAN_ISA {

template <int kPoints, int kTaps>
constexpr WinogradMatrices kMatrices(kPoints, kTaps);

// The sum of coefficient(i) * values[i]. Once the loops are unrolled the coefficients are known,
// and zeros and ones cost nothing.
template <int kCount, class Coefficient>
CSGAN_INLINE Vec weighted_sum(const Vec (&values)[kCount], Coefficient coefficient) {
  int first = 0;
  CSGAN_UNROLL
  for (int index = 0; index < kCount; ++index) {
    if (coefficient(index) == 1 || coefficient(first) == 0) first = index;
  }
  Vec sum = values[first] * float(coefficient(first));
  CSGAN_UNROLL
  for (int index = 0; index < kCount; ++index) {
    if (index != first && coefficient(index) != 0) sum += values[index] * float(coefficient(index));
  }
  return sum;
}

CSGAN_INLINE bool is_paired(int point, int points) {
  return point >= 1 - points % 2 && point < points - 1;
}

// One axis of a layer. WinogradAxis explains the two forms.
template <int kPoints, int kTaps, bool kAdds>
struct Transform {
  static constexpr int kCells = kPoints - kTaps + 1;
  static constexpr int kWindow = kAdds ? kCells : kPoints, kYield = kAdds ? kPoints : kCells;
  static constexpr int kOverlap = kYield - kCells;

  // From read(position) to a tile's points, which are `stride` apart.
  template <class Read>
  static CSGAN_INLINE void to_points(Read read, float* points, size_t stride) {
    constexpr auto& kAll = kMatrices<kPoints, kTaps>;
    Vec values[kWindow];
    CSGAN_UNROLL
    for (int index = 0; index < kWindow; ++index) values[index] = in_register(read(index));
    CSGAN_UNROLL
    for (int point = 0; point < kPoints; ++point) {
      const double* row = kAdds ? kAll.evaluation[point] : kAll.interpolation[point];
      if (!is_paired(point, kPoints)) {
        store(points + point * stride, weighted_sum(values, [&](int at) { return row[at]; }));
      } else if (point % 2 != kPoints % 2) {
        const Vec even = weighted_sum(values, [&](int at) { return at % 2 ? 0 : row[at]; });
        const Vec odd = weighted_sum(values, [&](int at) { return at % 2 ? row[at] / row[1] : 0; });
        store(points + point * stride, even + odd * float(row[1]));
        store(points + (point + 1) * stride, even - odd * float(row[1]));
      }
    }
  }

  // From a tile's points to emit(position, value). What overlaps the next tile is left in `carry`,
  // and is added from there if this tile `follows` another.
  template <class Emit>
  static CSGAN_INLINE void from_points(const float* points, size_t stride, float* carry,
                                       size_t carry_stride, bool follows, Emit emit) {
    constexpr auto& kAll = kMatrices<kPoints, kTaps>;
    Vec values[kPoints];  // a pair becomes its sum and its difference
    CSGAN_UNROLL
    for (int point = 0; point < kPoints; ++point) {
      values[point] = load(points + point * stride);
      if (is_paired(point, kPoints) && point % 2 == kPoints % 2) {
        const Vec positive = in_register(values[point - 1]), negative = in_register(values[point]);
        values[point - 1] = positive + negative;
        values[point] = positive - negative;
      }
    }
    CSGAN_UNROLL
    for (int at = 0; at < kYield; ++at) {
      Vec sum = weighted_sum(values, [&](int point) {
        const auto& matrix = kAdds ? kAll.interpolation : kAll.evaluation;
        if (!is_paired(point, kPoints)) return matrix[point][at];
        const int is_difference = point % 2 == kPoints % 2;
        return is_difference == at % 2 ? matrix[point - is_difference][at] : 0;
      });
      if (at < kOverlap && follows) sum += load(carry + at * carry_stride);
      if (at >= kCells) store(carry + (at - kCells) * carry_stride, sum);
      emit(at, sum);
    }
  }

  static void input_down(const InputRows& given, const Lines& given_lines) {
    const InputRows rows = given;
    const Lines lines = given_lines;
    const auto clear = [&](size_t begin, size_t end) {
      for (size_t index = begin; index < end; index += kLanes) {
        CSGAN_UNROLL
        for (int line = 0; line < kPoints; ++line) {
          store(lines.data + line * lines.pitch + index, Vec{});
        }
      }
    };
    clear(0, rows.before);
    for (size_t index = 0; index < rows.length; index += kLanes) {
      to_points([&](int row) { return load(rows.rows[row] + index); },
                lines.data + rows.before + index, lines.pitch);
    }
    clear(rows.before + rows.length, rows.before + rows.length + rows.after);
  }

  static void input_along(const Lines& given_lines, const TilePoints& given) {
    const Lines lines = given_lines;
    const TilePoints tiles = given;
    for (size_t line = 0; line < lines.count; ++line) {
      const float* src = lines.data + line * lines.pitch;
      float* dst = tiles.data + line * kPoints * tiles.point_stride;
      for (size_t tile = 0; tile < tiles.count; ++tile) {
        for (size_t index = 0; index < tiles.width; index += kLanes) {
          to_points([&](int cell) { return load(src + cell * tiles.width + index); }, dst + index,
                    tiles.point_stride);
        }
        src += kCells * tiles.width;
        dst += tiles.tile_stride;
      }
    }
  }

  // A cell's last vector may spill into the next cell, so it is written first.
  static void output_along(const TilePoints& given, const Lines& given_lines, float* carry) {
    const Lines lines = given_lines;
    const TilePoints tiles = given;
    const size_t padded = vectors_in(tiles.width) * kLanes;
    for (size_t line = 0; line < lines.count; ++line) {
      const float* src = tiles.data + line * kPoints * tiles.point_stride;
      float* dst = lines.data + line * lines.pitch;
      for (size_t tile = 0; tile < tiles.count; ++tile) {
        for (ptrdiff_t index = padded - kLanes; index >= 0; index -= kLanes) {
          from_points(src + index, tiles.point_stride, carry + index, padded, tile > 0,
                      [&](int cell, Vec value) { store(dst + cell * tiles.width + index, value); });
        }
        src += tiles.tile_stride;
        dst += kCells * tiles.width;
      }
    }
  }

  static void output_down(const Lines& given_lines, const OutputRows& given, const Output& out) {
    const Lines lines = given_lines;
    const OutputRows rows = given;
    const SimpleEpilogue simple(out);
    float* const dst = out.dst;
    for (size_t index = 0; index < rows.length; index += kLanes) {
      const Vec bias = simple.bias_at(index);
      from_points(lines.data + index, lines.pitch, rows.carry + index, lines.pitch, rows.follows,
                  [&](int row, Vec value) __attribute__((always_inline)) {
                    if (!(rows.inside >> row & 1)) return;
                    const size_t offset = rows.offset + row * rows.pitch + index;
                    value = value * simple.scale + bias;
                    if (simple.addend) value += load(simple.addend + offset);
                    store_up_to(dst + offset, simple.bend(value), rows.length - index);
                  });
    }
  }
};

inline WinogradPasses winograd_passes(int points, int taps, bool adds) {
  WinogradPasses passes = {};
  with_constant<1, kMaxWinogradPoints>(points, [&](auto points_constant) {
    with_constant<1, kMaxWinogradTaps>(taps, [&](auto taps_constant) {
      with_constant<0, 1>(adds, [&](auto adds_constant) {
        constexpr int kPoints = decltype(points_constant)::value;
        constexpr int kTaps = decltype(taps_constant)::value;
        constexpr bool kAdds = adds_constant.value;
        if constexpr (has_winograd(kPoints, kTaps, kAdds)) {
          using Axis = Transform<kPoints, kTaps, kAdds>;
          passes = {Axis::input_down, Axis::input_along, Axis::output_along, Axis::output_down};
        }
      });
    });
  });
  return passes;
}

}  // namespace csgan::cpu::CSGAN_ISA
