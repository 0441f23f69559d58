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

// Chunk c of a column holds quad c of its depth. Zeros fill the last one.
std::vector<float> pack_floats(const Window& window, const float* weights);

struct HalfWeights {
  // Of each run of eight quads, chunk c holds quads c and c + 4, as in a stage of the tiled
  // product. Zeros fill the last run.
  std::vector<uint16_t> values;
  // The weights are `values * scale`. The largest value is near the top of the range of half
  // precision, so none overflows and as few as possible underflow.
  float scale;
};
HalfWeights pack_halves(const Window& window, const float* weights);

}  // namespace csgan::cuda
