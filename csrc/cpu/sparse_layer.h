// Dense layers and 1x1 convolutions on a few rows, which spend nothing on the zeros that a ReLU
// leaves.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// Whether the filter is 1x1, and the frames have few enough pixels for their sums to stay in L1.
bool suits_sparse(const Filter& filter, size_t frames);
Cost sparse_cost(const Kernels& kernels, const Filter& filter, size_t frames);
std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter);

}  // namespace csgan::cpu
