// A dense layer for a single frame, which fetches no weights for inputs that are zero.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter);

}  // namespace csgan::cpu
