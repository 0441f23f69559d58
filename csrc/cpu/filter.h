// Dense layers, convolutions and transposed convolutions in one form, and the packing of weights.
#pragma once

#include <algorithm>

#include "cpu/cost.h"
#include "cpu/layer.h"

namespace csgan::cpu {

// One axis of a Geometry.
struct Axis {
  int32_t src, dst, kernel, stride, padding, dilation;

  bool is_pointwise() const { return kernel == 1 && stride == 1 && padding == 0 && src == dst; }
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

  size_t src_pixels() const { return size_t(y.src) * x.src; }
  size_t src_size() const { return inputs * src_pixels(); }
  size_t dst_size() const { return outputs * y.dst * x.dst; }
  bool is_pointwise() const { return y.is_pointwise() && x.is_pointwise(); }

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

  PanelLayout(const Kernels& kernels, size_t matrix_depth, size_t matrix_columns)
      : depth(matrix_depth),
        columns(matrix_columns),
        panel_width(kernels.panel_width),
        lanes(kernels.lanes) {}

  size_t stream_depth() const { return divide_up(depth, 2); }
  // Of one stream. Matrices that are read one after another lie end to end in each stream.
  size_t size() const { return stream_depth() * round_up(columns, lanes); }
  size_t panel_count() const {
    return 1 + divide_up(columns - std::min(columns, panel_width + lanes), panel_width);
  }
  // The columns of some panels.
  Range columns_of(Range panels) const {
    return {panels.begin * panel_width,
            panels.end == panel_count() ? columns : panels.end * panel_width};
  }
  // Some columns of the matrix at `start` of `weights`, whose streams are `gap` apart.
  Panels panels(const float* weights, size_t gap, size_t start, Range part) const {
    return {weights + start + part.begin * stream_depth(), depth, part.size(), gap, weights + gap};
  }

  // Calls visit(index, row, columns) for each row of each panel.
  template <class Visit>
  void for_each_stretch(size_t gap, Visit visit) const {
    for (size_t panel = 0; panel < panel_count(); ++panel) {
      const Range range = columns_of({panel, panel + 1});
      const size_t start = range.begin * stream_depth(), width = round_up(range.size(), lanes);
      for (size_t row = 0; row < depth; ++row)
        visit(start + row % 2 * gap + row / 2 * width, row, range);
    }
  }
};

// For products that start at `offset` of dst, which is `column` of a row.
inline Output advanced(Output out, size_t offset, size_t column) {
  out.dst += offset;
  if (out.bias) out.bias += column;
  for (const float** buffer : {&out.addend, &out.gate, &out.residual}) {
    if (*buffer) *buffer += offset;
  }
  return out;
}

}  // namespace csgan::cpu
