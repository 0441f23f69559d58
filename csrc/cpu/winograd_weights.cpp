#include "cpu/winograd_weights.h"

namespace csgan::cpu {
namespace {

constexpr size_t kStretch = 16;  // columns that are transformed together, in vectors
using Stretch = double[kStretch];

// The sum of factors[tap] * taps[tap].
void mix(const double* factors, const Stretch* taps, int32_t count, Stretch& sum) {
  Stretch total = {};
  for (int32_t tap = 0; tap < count; ++tap) {
    for (size_t index = 0; index < kStretch; ++index)
      total[index] += factors[tap] * taps[tap][index];
  }
  std::copy_n(total, kStretch, sum);
}

struct Place {
  int32_t plane_y, plane_x, channel;
};

std::vector<Place> list_places(int32_t planes_y, int32_t planes_x, size_t channels) {
  std::vector<Place> places;
  for (int32_t plane = 0; plane < planes_y * planes_x; ++plane) {
    for (size_t channel = 0; channel < channels; ++channel) {
      places.push_back({plane / planes_x, plane % planes_x, int32_t(channel)});
    }
  }
  return places;
}

}  // namespace

AlignedArray<float> pack_winograd_weights(const Filter& filter, const WinogradAxis& y,
                                          const WinogradAxis& x, const PanelLayout& layout,
                                          size_t gap) {
  const WinogradMatrices down(y.points, y.taps), along(x.points, x.taps);
  const std::vector<Place> rows = list_places(y.in.planes, x.in.planes, filter.inputs);
  const std::vector<Place> columns = list_places(y.out.planes, x.out.planes, filter.outputs);
  AlignedArray<float> packed =
      AlignedArray<float>::streamed(gap + y.points * x.points * layout.size());

  const auto pack = [&](float* dst, const Place& in, size_t first, size_t count) {
    Stretch half[kMaxWinogradPoints][kMaxWinogradTaps];
    for (int32_t tap_y = 0; tap_y < y.taps; ++tap_y) {
      Stretch taps[kMaxWinogradTaps];
      for (int32_t tap_x = 0; tap_x < x.taps; ++tap_x) {
        std::fill_n(taps[tap_x], kStretch, 0.0);
        for (size_t column = first; column < std::min(first + count, columns.size()); ++column) {
          const Place& out = columns[column];
          const int32_t entry_y = y.first_entry + tap_y * y.entry_step + in.plane_y + out.plane_y;
          const int32_t entry_x = x.first_entry + tap_x * x.entry_step + in.plane_x + out.plane_x;
          if (entry_y >= filter.y.kernel || entry_x >= filter.x.kernel) continue;
          taps[tap_x][column - first] =
              filter.weights_for(entry_y, entry_x, in.channel)[out.channel * filter.output_step()];
        }
      }
      for (int32_t point = 0; point < x.points; ++point) {
        mix(along.weight[point], taps, x.taps, half[point][tap_y]);
      }
    }
    for (int32_t point_y = 0; point_y < y.points; ++point_y) {
      for (int32_t point_x = 0; point_x < x.points; ++point_x, dst += layout.size()) {
        Stretch values;
        mix(down.weight[point_y], half[point_x], y.taps, values);
        std::copy_n(values, count, dst);
      }
    }
  };
  layout.for_each_stretch(gap, [&](size_t index, size_t row, Range range) {
    for (size_t done = 0; done < range.size(); done += kStretch) {
      pack(packed.data() + index + done, rows[row], range.begin + done,
           std::min(kStretch, range.size() - done));
    }
  });
  return packed;
}

}  // namespace csgan::cpu
