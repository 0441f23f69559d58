// A filter in fewer multiplies, by Winograd's minimal filtering. A 4x4 kernel of stride 2 has two
// taps on each axis, so 5x5 points give 4x4 cells in 25 multiplies rather than 64.
#pragma once

#include "cpu/winograd_axis.h"

namespace csgan::cpu {

struct WinogradVariant {
  WinogradAxis y, x;
};

// Empty if the filter does not suit.
std::vector<WinogradVariant> winograd_variants(const Kernels& kernels, const Filter& filter);
Cost winograd_cost(const Kernels& kernels, const Filter& filter, const WinogradVariant& variant,
                   size_t frames);
std::unique_ptr<Layer> make_winograd_layer(const Kernels& kernels, const Filter& filter,
                                           const WinogradVariant& variant, size_t max_frames);

}  // namespace csgan::cpu
