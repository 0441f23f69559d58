// Dense layers on one frame, which read whole rows of a matrix, several at once. That is the
// fastest way to fetch the weights, and it can leave out the rows that meet a ReLU's zeros, in
// either direction.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// With a row for each input, the layer skips the inputs that are zero. With one for each output, it
// makes all of them, or only those that a ReLU's gate lets through.
enum class RowForm { kByInputs, kByOutputs, kGated };

// A layer and its backward pass share this, and so share cache lines.
struct RowMatrix {
  // The file's own matrix serves if it has the form's rows, and either they are aligned or it must
  // stay `in_place`.
  RowMatrix(const Kernels& kernels, const Filter& filter, RowForm form, bool in_place);

  size_t length;
  Strided<const float> rows;
  AlignedArray<float> copy;
};

Cost row_cost(const Kernels& kernels, const Filter& filter, RowForm form, bool skips_half);
std::unique_ptr<Layer> make_row_layer(const Kernels& kernels, const Filter& filter, RowForm form,
                                      std::shared_ptr<const RowMatrix> matrix);

}  // namespace csgan::cpu
