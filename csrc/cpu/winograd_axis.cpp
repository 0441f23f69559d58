#include "cpu/winograd_axis.h"

namespace csgan::cpu {

std::vector<WinogradAxis> winograd_axes(const Axis& axis, bool transposed, bool adds) {
  constexpr int32_t kMaxStride = 4;
  const int32_t stride = axis.stride, taps = ceil_divide(axis.kernel, stride);
  if (stride > kMaxStride || axis.dilation != 1 || (adds && !transposed)) return {};
  // The cells that the tiles must cover: those of the input if they add, or else of the output.
  const bool gathers = transposed && !adds;
  const int32_t first = gathers ? floor_divide(axis.padding, stride) : 0;
  const int32_t count = gathers ? floor_divide(axis.dst - 1 + axis.padding, stride) - first + 1
                        : adds  ? axis.src
                                : axis.dst;
  std::vector<WinogradAxis> tilings;
  for (int32_t points = taps; points <= kMaxWinogradPoints; ++points) {
    if (!has_winograd(points, taps, adds)) continue;
    const int32_t cells = points - taps + 1, tiles = ceil_divide(count, cells);
    const int32_t spare = tiles * cells - count;
    const bool skips_first = spare >= 2 && points % 2 == 0;
    const int32_t start = first - skips_first, strided = start * stride - axis.padding;
    WinogradAxis tiling = {points, taps, adds, tiles, skips_first, spare > 0, {}, {}, 0, stride};
    if (transposed) {
      tiling.in = {axis.src, gathers ? start - taps + 1 : start, 1};
      tiling.out = {axis.dst, strided, stride};
    } else {
      tiling.in = {axis.src, strided, stride};
      tiling.out = {axis.dst, start, 1};
    }
    if (gathers) {
      tiling.first_entry = (taps - 1) * stride;
      tiling.entry_step = -stride;
    }
    // Tiles that add reach only the pixels that the input does.
    const int32_t end = strided + (tiles * cells + taps - 1) * stride;
    if (!adds || (strided <= 0 && end >= axis.dst)) tilings.push_back(tiling);
  }
  return tilings;
}

}  // namespace csgan::cpu
