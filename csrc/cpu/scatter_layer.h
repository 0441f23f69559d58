// A transposed convolution in two steps: a 1x1 convolution gives each input pixel a value for every
// tap and output channel, and those are then added where they belong. A last layer of few channels
// so fills its vectors, and a layer on a small grid can skip a ReLU's zeros.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

// Whether the filter is transposed, and one frame's products fit in L2.
bool suits_scatter(const Filter& filter);
// The first step. It reads the filter's weights as they are.
Filter tap_products(const Filter& filter);
// `products` is the cost of the first step on a single frame.
Cost scatter_cost(const Filter& filter, const Cost& products, size_t frames);
std::unique_ptr<Layer> make_scatter_layer(const Kernels& kernels, const Filter& filter,
                                          std::unique_ptr<Layer> products);

}  // namespace csgan::cpu
