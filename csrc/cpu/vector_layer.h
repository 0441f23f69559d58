// Dense layers on one frame, whose time goes on fetching the weights. They read whole rows of a
// matrix, several at once, and leave out the rows that meet a ReLU's zeros in either direction.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// A dense layer's weights. Its backward pass shares them, and so shares cache lines.
struct RowMatrix {
  // `by_inputs` asks for a row for each input rather than for each output. The file's own matrix
  // serves if it has those rows, and either they are aligned or it must stay `in_place`.
  RowMatrix(const Kernels& kernels, const Filter& filter, bool by_inputs, bool in_place);

  size_t length;
  Strided<const float> rows;
  AlignedArray<float> copy;
};

// With a row for each input, the layer skips the inputs that are zero. With one for each output, it
// is `gated` if it may skip those whose gate is zero.
Cost vector_cost(const Kernels& kernels, const Filter& filter, bool skips_half);
std::unique_ptr<Layer> make_vector_layer(const Kernels& kernels,
                                         std::shared_ptr<const RowMatrix> matrix, bool by_inputs,
                                         bool gated);

}  // namespace csgan::cpu
