#include "cuda/packing.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "cuda/kernels.h"

namespace csgan::cuda {
namespace {

constexpr size_t kMaxPhases = 1 << 16;

// One phase of one axis. Its position j is dst position `dst_origin + j * dst_stride`, and its
// tap t is kernel tap `first_tap + t * kernel_stride`, which reads src position
// `src_origin + j * src_stride + t * tap_stride`.
struct AxisPhase {
  int32_t positions;
  int32_t dst_origin;
  int32_t src_origin;
  int32_t first_tap;
  int32_t taps;
};

struct Axis {
  int32_t src_stride;
  int32_t dst_stride;
  int32_t tap_stride;
  int32_t kernel_stride;
  std::vector<AxisPhase> phases;
};

Axis plan_axis(const Window& window, int32_t Pair::* axis, int32_t dst_size) {
  const Geometry& geometry = window.geometry;
  const int32_t kernel = geometry.kernel.*axis, stride = geometry.stride.*axis;
  const int32_t padding = geometry.padding.*axis, dilation = geometry.dilation.*axis;
  if (!window.transposed) return {stride, 1, dilation, 1, {{dst_size, 0, -padding, 0, kernel}}};

  // Tap k reaches dst position o from src position (o + padding - k * dilation) / stride, if that
  // is whole. The taps for which it is recur every stride / gcd.
  const int32_t shared = std::gcd(stride, dilation), period = stride / shared;
  Axis result{1, stride, -dilation / shared, period, {}};
  for (int32_t origin = 0; origin < std::min(stride, dst_size); ++origin) {
    result.phases.push_back({int32_t(divide_up(dst_size - origin, stride)), origin, 0, 0, 0});
  }
  for (int32_t tap = 0; tap < std::min(kernel, period); ++tap) {
    const int32_t origin = ((tap * dilation - padding) % stride + stride) % stride;
    if (origin >= dst_size) continue;
    AxisPhase& phase = result.phases[origin];
    phase.src_origin = (origin + padding - tap * dilation) / stride;
    phase.first_tap = tap;
    phase.taps = int32_t(divide_up(kernel - tap, period));
  }
  return result;
}

struct Axes {
  Axis y;
  Axis x;

  explicit Axes(const Window& window)
      : y(plan_axis(window, &Pair::y, window.geometry.dst.height)),
        x(plan_axis(window, &Pair::x, window.geometry.dst.width)) {}
};

// For each column.
size_t chunk_count(size_t depth, Packing packing) {
  if (packing == kPlainPacking) return divide_up(depth, 4);
  return 4 * divide_up(depth, stage_depth(packing));
}

template <class Value, class Convert>
std::vector<Value> pack(const Window& window, const float* weights, Packing packing,
                        Convert convert) {
  constexpr size_t kWidth = sizeof(uint4) / sizeof(Value), kQuads = kWidth / 4;
  const size_t run = packing == kPlainPacking ? 1 : 4;  // of one column's chunks
  const Geometry& geometry = window.geometry;
  const size_t channels = geometry.src.channels, columns = geometry.dst.channels;
  const size_t taps = size_t(geometry.kernel.y) * geometry.kernel.x;
  // Weights are (column, tap, channel), and (channel, tap, column) when transposed.
  const size_t column_pitch = window.transposed ? 1 : taps * channels;
  const size_t channel_pitch = window.transposed ? taps * columns : 1;
  const size_t tap_pitch = window.transposed ? columns : channels;

  const Axes axes(window);
  std::vector<Value> packed;
  for (const AxisPhase& y : axes.y.phases) {
    for (const AxisPhase& x : axes.x.phases) {
      const size_t depth = size_t(y.taps) * x.taps * channels, start = packed.size();
      packed.resize(start + chunk_count(depth, packing) * columns * kWidth);
      for (size_t k = 0; k < depth; ++k) {
        const size_t tap_y = y.first_tap + k / channels / x.taps * axes.y.kernel_stride;
        const size_t tap_x = x.first_tap + k / channels % x.taps * axes.x.kernel_stride;
        const float* from = weights + (tap_y * geometry.kernel.x + tap_x) * tap_pitch +
                            k % channels * channel_pitch;
        const size_t quad = k / 4, chunk = quad / (4 * kQuads) * 4 + quad % 4;
        const size_t first_chunk = chunk / run * run * columns + chunk % run;
        Value* to = &packed[start + first_chunk * kWidth + quad / 4 % kQuads * 4 + k % 4];
        for (size_t column = 0; column < columns; ++column) {
          to[column * run * kWidth] = convert(from[column * column_pitch]);
        }
      }
    }
  }
  if (run > 1) packed.resize(packed.size() + kWarpTiles[kWarpTileCount - 1].columns * run * kWidth);
  return packed;
}

}  // namespace

Window dense_window(int32_t inputs, int32_t outputs, bool transposed) {
  return {{{1, 1, inputs}, {1, 1, outputs}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}, transposed};
}

Product plan_product(const Window& window, std::vector<Phase>& phases) {
  const Geometry& geometry = window.geometry;
  const Axes axes(window);
  const size_t phase_count = axes.y.phases.size() * axes.x.phases.size();
  const double full_depth = double(geometry.kernel.y) * geometry.kernel.x * geometry.src.channels;
  if (phase_count > kMaxPhases || full_depth > 1 << 30) {
    fail(CSGAN_ERROR_FORMAT, "a convolution is too large for CUDA: the product of its strides may ",
         "be up to ", kMaxPhases, ", and one output may sum up to ", 1 << 30, " terms");
  }

  Product product{};
  const bool is_dense =
      geometry.src.height * geometry.src.width == 1 && full_depth == geometry.src.channels;
  product.aligned = geometry.src.channels % 4 == 0 || is_dense;
  product.first_phase = int32_t(phases.size());
  product.phases = Divisor::of(phase_count);
  product.channels = Divisor::of(geometry.src.channels);
  product.columns = geometry.dst.channels;
  product.positions = axes.y.phases[0].positions * axes.x.phases[0].positions;
  product.src_height = geometry.src.height;
  product.src_width = geometry.src.width;
  product.dst_width = geometry.dst.width;
  product.src_stride = {axes.y.src_stride, axes.x.src_stride};
  product.tap_stride = {axes.y.tap_stride, axes.x.tap_stride};
  product.dst_stride = {axes.y.dst_stride, axes.x.dst_stride};

  int64_t first_chunk[kPackingCount] = {};
  for (const AxisPhase& y : axes.y.phases) {
    for (const AxisPhase& x : axes.x.phases) {
      Phase& phase = phases.emplace_back();
      phase.positions = Divisor::of(y.positions * x.positions);
      phase.width = Divisor::of(x.positions);
      phase.taps_x = Divisor::of(std::max(x.taps, 1));
      phase.src_origin = {y.src_origin, x.src_origin};
      phase.dst_origin = {y.dst_origin, x.dst_origin};
      phase.depth = y.taps * x.taps * geometry.src.channels;
      for (const Packing packing : {kPlainPacking, kSplitPacking, kHalfPacking}) {
        phase.first_chunk[packing] = first_chunk[packing];
        first_chunk[packing] += chunk_count(phase.depth, packing) * product.columns;
      }
    }
  }
  return product;
}

std::vector<float> pack_floats(const Window& window, const float* weights, Packing packing) {
  if (packing == kPlainPacking) {
    return pack<float>(window, weights, packing, [](float weight) { return weight; });
  }
  return pack<float>(window, weights, packing, [](float weight) {
    uint32_t bits;
    std::memcpy(&bits, &weight, sizeof bits);
    bits = (bits + 1 + (bits >> 2 & 1)) & ~3u;
    std::memcpy(&weight, &bits, sizeof bits);
    return weight;
  });
}

HalfWeights pack_halves(const Window& window, const float* weights) {
  const Geometry& geometry = window.geometry;
  const size_t count =
      size_t(geometry.kernel.y) * geometry.kernel.x * geometry.src.channels * geometry.dst.channels;
  float largest = 0;
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, std::fabs(weights[i]));
  int exponent;
  std::frexp(largest, &exponent);
  // This leaves the largest value below 2^15, and both powers of two normal in float32.
  const int shift = std::max(exponent - 15, -126);
  const float factor = std::ldexp(1.0f, -shift);
  const auto convert = [&](float weight) { return __half_raw(__float2half_rn(weight * factor)).x; };
  return {pack<uint16_t>(window, weights, kHalfPacking, convert), std::ldexp(1.0f, shift)};
}

}  // namespace csgan::cuda
