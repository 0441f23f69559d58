// Compiled once for each instruction set, with CSGAN_ISA naming it.
#include "cpu/simd/dot.h"
#include "cpu/simd/matrix.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/sparse.h"
#include "cpu/simd/winograd.h"

#define CSGAN_QUOTE(text) #text
#define CSGAN_NAME(macro) CSGAN_QUOTE(macro)

namespace csgan::cpu::CSGAN_ISA {
namespace {

void resample(const Geometry& given, const int32_t* table, const float* weight, const float* src,
              float* dst, size_t first_row, size_t end_row) {
  const Geometry geometry = given;
  const size_t channels = geometry.src.channels, row_pitch = channels * geometry.src.width;
  const size_t taps_y = geometry.kernel.y, taps_x = geometry.kernel.x;
  const size_t columns = geometry.dst.height * taps_y;
  const size_t end = columns + geometry.dst.width * taps_x;
  dst += first_row * geometry.dst.width * channels;
  for (size_t row = first_row * taps_y; row < end_row * taps_y; row += taps_y) {
    for (size_t column = columns; column < end; column += taps_x, dst += channels) {
      // Several vectors share the work of finding each tap.
      const auto step = [&](size_t channel, auto vectors) __attribute__((always_inline)) {
        Vec sums[vectors.value] = {};
        for (size_t y = row; y < row + taps_y; ++y) {
          const float* line = src + table[y] * row_pitch + channel;
          for (size_t x = column; x < column + taps_x; ++x) {
            CSGAN_UNROLL
            for (int part = 0; part < vectors.value; ++part) {
              sums[part] +=
                  load(line + table[x] * channels + part * kLanes) * (weight[y] * weight[x]);
            }
          }
        }
        CSGAN_UNROLL
        for (int part = 0; part < vectors.value; ++part, channel += kLanes)
          store_up_to(dst + channel, sums[part], channels - channel);
      };
      for (size_t channel = 0; channel < channels; channel += 4 * kLanes) {
        with_constant<1, 4>(vectors_in(channels - channel),
                            [&](auto vectors)
                                __attribute__((always_inline)) { step(channel, vectors); });
      }
    }
  }
}

void channelwise(const Geometry& geometry, const float* weight, const float* src, float* dst) {
  const size_t channels = geometry.src.channels;
  const size_t inputs = size_t(geometry.src.height) * geometry.src.width;
  const size_t outputs = size_t(geometry.dst.height) * geometry.dst.width;
  // The weights of a few outputs are read side by side and nearly in order, while the sums wait in
  // dst. A short last group repeats its last output.
  constexpr size_t kOutputs = 4, kInputs = 8;
  for (size_t output = 0; output < outputs; output += kOutputs) {
    for (size_t first = 0; first < inputs; first += kInputs) {
      for (size_t channel = 0; channel < channels; channel += kLanes) {
        const size_t left = channels - channel;
        Vec sums[kOutputs] = {};
        const auto each = [&](auto body) __attribute__((always_inline)) {
          CSGAN_UNROLL
          for (size_t part = 0; part < kOutputs; ++part)
            body(sums[part], least(output + part, outputs - 1) * channels);
        };
        if (first) each([&](Vec& sum, size_t at) { sum = load_up_to(dst + at + channel, left); });
        for (size_t input = first; input < least(inputs, first + kInputs); ++input) {
          const size_t index = input * channels + channel;
          each([&](Vec& sum, size_t at) {
            sum += load_up_to(weight + at * inputs + index, left) * load(src + index);
          });
        }
        each([&](Vec sum, size_t at) { store_up_to(dst + at + channel, sum, left); });
      }
    }
  }
}

float sum_squares(const float* values, size_t count) {
  constexpr int kSums = 4;  // in flight, to hide the latency of a multiply-add
  Vec sums[kSums] = {};
  for (size_t index = 0; index < count;) {
    CSGAN_UNROLL
    for (int part = 0; part < kSums; ++part, index += kLanes) {
      const Vec value = index < count ? load_up_to(values + index, count - index) : Vec{};
      sums[part] += value * value;
    }
  }
  float total[kLanes];
  sum_lanes({sums[0] + sums[1] + (sums[2] + sums[3])}, total);
  return total[0];
}

void adam(const AdamStep& given, const float* gradient, float* first, float* second, float* value,
          size_t count) {
  const AdamStep step = given;
  for (size_t index = 0; index < count; index += kLanes) {
    const Vec slope = load(gradient + index);
    const Vec mean = load(first + index) * step.beta1 + slope * (1 - step.beta1);
    const Vec square = load(second + index) * step.beta2 + slope * slope * (1 - step.beta2);
    const Vec spread = square_root(square * step.second_correction) + step.epsilon;
    store_up_to(first + index, mean, count - index);
    store_up_to(second + index, square, count - index);
    store_up_to(value + index, load(value + index) - mean * step.rate / spread, count - index);
  }
}

}  // namespace

extern const Kernels kKernels = {
    CSGAN_NAME(CSGAN_ISA),
    kLanes,
    kPanelWidth,
    tile_rows(kPanelVectors),
    multiply,
    find_nonzeros,
    multiply_sparse,
    add_rows,
    dot_rows,
    multiply_thin,
    project,
    combine,
    stream_step,
    finish,
    winograd_passes,
    resample,
    channelwise,
    sum_squares,
    adam,
};

}  // namespace csgan::cpu::CSGAN_ISA
