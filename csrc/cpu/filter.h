// Dense layers, convolutions and transposed convolutions in one form, and the packing of weights.
#pragma once

#include <algorithm>

#include "cpu/layer.h"

namespace csgan::cpu {

// One axis of a Geometry.
struct Axis {
  int32_t src, dst, kernel, stride, padding, dilation;
};

// Quotients that round down and up for negative numerators too.
constexpr int32_t floor_divide(int32_t a, int32_t b) { return a / b - (a % b < 0); }
constexpr int32_t ceil_divide(int32_t a, int32_t b) { return -floor_divide(-a, b); }

// A dense layer is the convolution of a 1x1 image.
struct Filter {
  Axis y, x;
  size_t inputs, outputs;  // channels
  bool transposed;
  const float* weight;

  Filter(const Program& program, const Instruction& instruction)
      : transposed(instruction.op == Op::kDenseTransposed || instruction.op == Op::kConvTransposed),
        weight(program.floats(instruction.weight)) {
    Geometry g = instruction.geometry;
    if (instruction.op == Op::kDense || instruction.op == Op::kDenseTransposed) {
      const Shape src = {1, 1, program.buffers[instruction.src]};
      g = {src, {1, 1, program.buffers[instruction.dst]}, {1, 1}, {1, 1}, {0, 0}, {1, 1}};
    }
    y = {g.src.height, g.dst.height, g.kernel.y, g.stride.y, g.padding.y, g.dilation.y};
    x = {g.src.width, g.dst.width, g.kernel.x, g.stride.x, g.padding.x, g.dilation.x};
    inputs = g.src.channels;
    outputs = g.dst.channels;
  }

  // For a dense layer: the one that runs the other way on the same weights.
  Filter dense_adjoint() const {
    Filter adjoint = *this;
    std::swap(adjoint.inputs, adjoint.outputs);
    adjoint.transposed = !transposed;
    return adjoint;
  }

  size_t src_size() const { return inputs * y.src * x.src; }
  size_t dst_size() const { return outputs * y.dst * x.dst; }

  // The weight to output 0. Those to the other outputs follow, output_step() apart.
  const float* weights_for(size_t tap_y, size_t tap_x, size_t input) const {
    const size_t tap = tap_y * x.kernel + tap_x;
    return weight +
           (transposed ? (input * y.kernel * x.kernel + tap) * outputs : tap * inputs + input);
  }
  size_t output_step() const { return transposed ? 1 : inputs * y.kernel * x.kernel; }
};

// Where the entries of a matrix go in the layout that Panels describes.
struct PanelLayout {
  size_t depth, columns, panel_width, lanes;

  size_t size() const { return depth * round_up(columns, lanes); }
  // Calls visit(index, row, column) for each entry, in the order of memory.
  template <class Visit>
  void for_each(Visit visit) const {
    size_t index = 0;
    for (size_t first = 0; first < columns; first += panel_width) {
      const size_t count = std::min(panel_width, columns - first);
      for (size_t row = 0; row < depth; ++row, index += round_up(count, lanes)) {
        for (size_t column = 0; column < count; ++column)
          visit(index + column, row, first + column);
      }
    }
  }
};

// Appends a stretch of a row as segments of allowed and nearly equal length.
inline void append_segments(std::vector<Segment>& segments, size_t offset, size_t length) {
  const size_t piece = round_up(divide_up(length, divide_up(length, kMaxSegment)), 16);
  for (size_t start = 0; start < length; start += piece) {
    segments.push_back({int32_t(offset + start), int32_t(std::min(piece, length - start))});
  }
}

}  // namespace csgan::cpu
