// Dense layers and 1x1 convolutions that spend nothing on the zeros that a ReLU leaves.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// A forward layer and its backward pass share these, and so share cache lines.
struct SparseWeights {
  PanelLayout layout;
  AlignedArray<float> values;

  SparseWeights(const Kernels& kernels, const Filter& filter);
  Panels panels() const { return {values.data(), layout.depth, layout.columns}; }
};

// Whether the filter is 1x1, and the frames have few enough pixels for their sums to stay in L1.
bool suits_sparse(const Filter& filter, size_t frames);
Cost sparse_cost(const Kernels& kernels, const Filter& filter, bool after_relu, size_t frames);
std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter,
                                         std::shared_ptr<const SparseWeights> weights);

// The backward pass of a dense layer on one frame, for an epilogue whose gate is a ReLU's. It
// leaves out the products that the gate would discard.
std::unique_ptr<Layer> make_gated_layer(const Kernels& kernels,
                                        std::shared_ptr<const SparseWeights> weights);

}  // namespace csgan::cpu
