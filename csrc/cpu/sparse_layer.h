// Dense layers and 1x1 convolutions after a ReLU, on several frames or pixels at once. They make no
// multiply by a zero.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// Both need a filter that is_pointwise. The cost supposes that half of src is zero.
Cost sparse_cost(const Kernels& kernels, const Filter& filter);
std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter);

}  // namespace csgan::cpu
