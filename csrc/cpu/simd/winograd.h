// Winograd's input and output transforms, on a vector of channels at a time.
#pragma once

#include "cpu/simd/epilogue.h"
#include "cpu/winograd_matrices.h"

namespace csgan::cpu::CSGAN_ISA {

template <int kPoints, int kTaps>
constexpr WinogradMatrices kMatrices(kPoints, kTaps);

// The sum of coefficients[i] * values[i * kStep]. Once the loop is unrolled the coefficients are
// known, and zeros and ones cost nothing.
template <int kCount, int kStep>
CSGAN_INLINE Vec weighted_sum(const double* coefficients, const Vec* values) {
  int unit = 0;  // every row of both transforms has a coefficient of one
  CSGAN_UNROLL
  for (int index = 0; index < kCount; ++index) {
    if (coefficients[index] == 1) unit = index;
  }
  Vec sum = values[unit * kStep];
  CSGAN_UNROLL
  for (int index = 0; index < kCount; ++index) {
    if (index != unit && coefficients[index] != 0) {
      sum += values[index * kStep] * float(coefficients[index]);
    }
  }
  return sum;
}

// M T M' for the kOut x kIn matrix M and the square T that read(index) gives, to emit(index, v).
template <int kIn, int kOut, class Read, class Emit>
CSGAN_INLINE void transform(const double (&matrix)[kMaxWinogradPoints][kMaxWinogradPoints],
                            Read read, Emit emit) {
  Vec half[kIn * kOut];
  CSGAN_UNROLL
  for (int y = 0; y < kIn; ++y) {
    Vec row[kIn];
    CSGAN_UNROLL
    for (int x = 0; x < kIn; ++x) row[x] = read(y * kIn + x);
    CSGAN_UNROLL
    for (int x = 0; x < kOut; ++x) half[y * kOut + x] = weighted_sum<kIn, 1>(matrix[x], row);
  }
  CSGAN_UNROLL
  for (int x = 0; x < kOut; ++x) {
    CSGAN_UNROLL
    for (int y = 0; y < kOut; ++y) emit(y * kOut + x, weighted_sum<kIn, kOut>(matrix[y], half + x));
  }
}

// Calls body(offsets, transformed) for each plane of each tile. `offsets` locates the kSide x kSide
// pixels of its input or output in the batch, and is negative for those outside the image.
template <bool kInput, int kSide, class Body>
CSGAN_INLINE void for_each_plane(const WinogradTiles& tiles, Body body) {
  constexpr int32_t kOutside = -(1 << 30);  // stays negative when another offset is added
  const int32_t cells = tiles.points - tiles.taps + 1;
  const auto locate = [&](const WinogradAxis& axis, int32_t tile, int plane, size_t pitch,
                          size_t base, int32_t (&offsets)[kSide]) {
    const int32_t step = kInput ? axis.in_step : axis.out_step;
    int32_t position = (kInput ? axis.in_origin : axis.out_origin)[plane] + tile * cells * step;
    CSGAN_UNROLL
    for (int index = 0; index < kSide; ++index, position += step) {
      const bool inside = uint32_t(position) < uint32_t(kInput ? axis.in_size : axis.out_size);
      offsets[index] = inside ? int32_t(base + position * pitch) : kOutside;
    }
  };
  const size_t row_pitch = (kInput ? tiles.x.in_size : tiles.x.out_size) * tiles.channels;
  int32_t tile_x = int32_t(tiles.first % tiles.x.tiles);
  int32_t tile_y = int32_t(tiles.first / tiles.x.tiles % tiles.y.tiles);
  size_t frame = tiles.first / tiles.x.tiles / tiles.y.tiles;
  float* transformed = tiles.transformed;
  for (size_t tile = 0; tile < tiles.count; ++tile) {
    for (int plane_y = 0; plane_y < (kInput ? tiles.y.in_planes : tiles.y.out_planes); ++plane_y) {
      int32_t rows[kSide], columns[kSide], offsets[kSide * kSide];
      locate(tiles.y, tile_y, plane_y, row_pitch, frame * tiles.frame_stride, rows);
      for (int plane_x = 0; plane_x < (kInput ? tiles.x.in_planes : tiles.x.out_planes);
           ++plane_x) {
        locate(tiles.x, tile_x, plane_x, tiles.channels, 0, columns);
        CSGAN_UNROLL
        for (int index = 0; index < kSide * kSide; ++index) {
          offsets[index] = rows[index / kSide] + columns[index % kSide];
        }
        body(offsets, transformed);
        transformed += vectors_in(tiles.channels) * kLanes;
      }
    }
    if (++tile_x < tiles.x.tiles) continue;
    tile_x = 0;
    if (++tile_y < tiles.y.tiles) continue;
    tile_y = 0;
    ++frame;
  }
}

template <int kPoints>
void transform_inputs(const WinogradTiles& tiles, const float* src, const float* zeros) {
  const size_t channels = tiles.channels, point_stride = tiles.point_stride;
  for_each_plane<true, kPoints>(tiles, [&](const int32_t* offsets, float* transformed) {
    const float* pixels[kPoints * kPoints];
    CSGAN_UNROLL
    for (int index = 0; index < kPoints * kPoints; ++index) {
      pixels[index] = offsets[index] < 0 ? zeros : src + offsets[index];
    }
    for (size_t channel = 0; channel < channels; channel += kLanes) {
      transform<kPoints, kPoints>(
          kMatrices<kPoints, 2>.input, [&](int index) { return load(pixels[index] + channel); },
          [&](int point, Vec value) {
            store(transformed + point * point_stride + channel, value);
          });
    }
  });
}

template <int kPoints, int kTaps>
void transform_outputs(const WinogradTiles& tiles, const Output& out) {
  constexpr int kCells = kPoints - kTaps + 1;
  const size_t channels = tiles.channels, point_stride = tiles.point_stride;
  const SimpleEpilogue simple(out);
  float* const dst = out.dst;
  for_each_plane<false, kCells>(tiles, [&](const int32_t* offsets, const float* transformed) {
    const auto transform_at = [&](size_t channel, auto emit) __attribute__((always_inline)) {
      transform<kPoints, kCells>(
          kMatrices<kPoints, kTaps>.output,
          [&](int point) { return load(transformed + point * point_stride + channel); }, emit);
    };
    size_t channel = 0;
    for (; simple.applies && channel + kLanes <= channels; channel += kLanes) {
      const Vec bias = simple.bias_at(channel);
      transform_at(channel, [&](int cell, Vec value) {
        const size_t offset = offsets[cell] + channel;
        if (offsets[cell] >= 0) store(dst + offset, simple(value, bias, offset));
      });
    }
    // The general epilogue takes the cells inside the image, a few vectors of channels at a time.
    constexpr size_t kWidth = 4 * kLanes;
    for (; channel < channels; channel += kWidth) {
      alignas(Vec) float products[kCells * kCells * kWidth];
      int32_t targets[kCells * kCells];
      const size_t count = least(kWidth, channels - channel);
      size_t inside = 0;
      for (size_t index = 0; index < count; index += kLanes) {
        inside = 0;
        transform_at(channel + index, [&](int cell, Vec value) {
          store(products + inside * kWidth + index, value);
          targets[inside] = offsets[cell];
          inside += offsets[cell] >= 0;
        });
      }
      finish_rows(out, products, kWidth, targets, inside, channel, count);
    }
  });
}

inline void winograd_input(const WinogradTiles& tiles, const float* src, const float* zeros) {
  with_constant<3, kMaxWinogradPoints>(
      tiles.points, [&](auto points) { transform_inputs<points.value>(tiles, src, zeros); });
}

inline void winograd_output(const WinogradTiles& tiles, const Output& out) {
  with_constant<2, 3>(tiles.taps, [&](auto taps) {
    constexpr int kTaps = taps.value;
    with_constant<kTaps + 1, kMaxWinogradPoints>(
        tiles.points, [&](auto points) { transform_outputs<points.value, kTaps>(tiles, out); });
  });
}

}  // namespace csgan::cpu::CSGAN_ISA
