// Turns a dense layer or a convolution into a Product, and lays its weights out for the kernels.
#pragma once

#include <vector>

#include "cuda/steps.h"

namespace csgan::cuda {

// The four product instructions in one form: a dense layer is a 1x1 convolution of one pixel.
struct Window {
  Geometry geometry;
  bool transposed;
};

Window dense_window(int32_t inputs, int32_t outputs, bool transposed);

// A Product without its weights. Its phases are appended to `phases`.
Product plan_product(const Window& window, std::vector<Phase>& phases);

// Weights are arrays of 16-byte chunks, one phase after another. Zeros fill the end of the depth.
//
//   kPlainPacking  (quad, column): a chunk is a quad
//   kSplitPacking  (stage, column, t): a stage is four quads, and a chunk is quad t of them
//   kHalfPacking   (stage, column, t): a stage is eight quads, and a chunk is quads t and t + 4
//
// Split weights are rounded to the 22 bits of their two parts, with ties to even. The last two end
// with room for the widest WarpTile to read past the last column.
std::vector<float> pack_floats(const Window& window, const float* weights, Packing packing);

struct HalfWeights {
  std::vector<uint16_t> values;
  // The weights are `values * scale`. The largest value is near the top of the range of half
  // precision, so none overflows and as few as possible underflow.
  float scale;
};
HalfWeights pack_halves(const Window& window, const float* weights);

}  // namespace csgan::cuda
