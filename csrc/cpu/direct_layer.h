// A filter as an implicit matrix product, with a row for each output pixel.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// `thin` runs the vectors along the depth rather than along the output channels.
Cost direct_cost(const Kernels& kernels, const Filter& filter, bool thin, size_t frames);
std::unique_ptr<Layer> make_direct_layer(const Kernels& kernels, const Filter& filter, bool thin,
                                         size_t max_frames);

}  // namespace csgan::cpu
