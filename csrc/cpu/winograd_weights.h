// A filter's weights at each of Winograd's points.
#pragma once

#include "cpu/winograd_axis.h"

namespace csgan::cpu {

// A matrix in `layout` for each point. Its rows and its columns run over the vertical planes, the
// horizontal planes and the channels, of the input and of the output. `gap` is between the streams.
AlignedArray<float> pack_winograd_weights(const Filter& filter, const WinogradAxis& y,
                                          const WinogradAxis& x, const PanelLayout& layout,
                                          size_t gap);

}  // namespace csgan::cpu
