// A filter in fewer multiplies, by Winograd's minimal filtering.
//
// A convolution of stride 2 is one of stride 1 and half the taps on four interleaved planes of its
// input, and a transposed one writes four such planes. So a 4x4 kernel has two taps on each axis,
// and 5x5 points give 4x4 cells in 25 multiplies rather than 64.
#pragma once

#include "cpu/filter.h"

namespace csgan::cpu {

struct WinogradVariant {
  int points;
  // Transposed only: whether the output planes share one transform of the input. Sharing saves
  // three transforms in four, but needs one more cell on each axis.
  bool shared;
};

// Empty if the filter's kernel, stride or dilation does not suit.
std::vector<WinogradVariant> winograd_variants(const Filter& filter);
Cost winograd_cost(const Kernels& kernels, const Filter& filter, WinogradVariant variant);
std::unique_ptr<Layer> make_winograd_layer(const Kernels& kernels, const Filter& filter,
                                           WinogradVariant variant, size_t max_frames);

}  // namespace csgan::cpu
