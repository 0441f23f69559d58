#include "cuda/direct_layout.h"

#include <algorithm>
#include <cmath>

#include "cuda/kernels.h"

namespace csgan::cuda {
namespace {

// Round figures for a multiprocessor of any of the supported architectures.
constexpr double kSchedulers = 4;
constexpr double kL2Latency = 300;
constexpr double kL2BytesPerCycle = 48;
constexpr double kTileLatency = 400;  // index arithmetic, barriers and the epilogue
constexpr double kResidentBlocks = 2;

double ceil_ratio(double value, double unit) { return std::ceil(value / unit); }

const Phase& deepest_phase(const Product& product, const Phase* phases) {
  const Phase* own = phases + product.first_phase;
  return *std::max_element(own, own + product.phases.value,
                           [](const Phase& a, const Phase& b) { return a.depth < b.depth; });
}

double estimate_cycles(const Product& product, const Phase& deepest, const DirectTarget& target,
                       const DirectLayout& layout) {
  const ThreadTile tile = thread_tile(layout.thread_tile);
  const double across = 1 << layout.column_bits, slices = 1 << layout.slice_bits;
  const double rows = tile.rows << layout.group_bits, columns = tile.columns * across;
  const double warps = target.threads / kWarpSize, quads = deepest.quads();
  const double all_rows = double(target.frames) * product.positions;
  const double lane_slices = std::clamp(kWarpSize / across, 1.0, slices);
  const double lane_rows = std::max(1.0, kWarpSize / across / lane_slices);
  const double sums = tile.rows * tile.columns, passes = ceil_ratio(quads, slices);
  const bool aligned = product.aligned;

  // The main loop waits for whichever is slowest: issuing instructions, the 128 bytes a cycle of L1
  // and shared memory, or L2, which moves 32-byte sectors.
  const double gather = aligned ? 12 + 7 * tile.rows : 48 + 24 * tile.rows;
  const double issue = passes * (4 * sums + 3 * tile.columns + gather) * warps / kSchedulers;
  const double line_columns = std::min<double>(std::clamp(across, 8.0, 32.0), product.columns);
  const double weight_lines = lane_slices * line_columns / 8;
  const double src_lines = lane_rows * ceil_ratio(lane_slices, 8) * (aligned ? 1 : 2);
  const double l1 =
      passes * warps * (tile.columns * std::ceil(weight_lines) + tile.rows * src_lines);
  const double fetched = std::min<double>(std::max(columns, 2.0), product.columns) +
                         (target.one_launch ? 0 : std::min(rows, all_rows));
  const double l2 = fetched * quads * sizeof(uint4) / kL2BytesPerCycle;

  const double shuffles = std::log2(lane_slices), warp_slices = slices / lane_slices;
  const double reduce =
      (sums * (2 * shuffles + 2) + 20 * tile.rows) * warps / kSchedulers +
      ceil_ratio(rows * columns, kWarpSize * kSchedulers) * (60 + 2 * warp_slices);
  const double latency = kTileLatency + 30 * shuffles + 8 * warp_slices +
                         kL2Latency * ceil_ratio(passes, tile.prefetch / (aligned ? 1 : 2));

  const double rounds = ceil_ratio(layout.tiles, target.multiprocessors);
  return rounds * (std::max({issue, l1, l2}) + reduce) +
         ceil_ratio(rounds, target.one_launch ? 1 : kResidentBlocks) * latency;
}

}  // namespace

DirectLayout choose_direct_layout(const Product& product, const Phase* phases,
                                  const DirectTarget& target, int first, int last) {
  const Phase& deepest = deepest_phase(product, phases);
  const int thread_bits = std::ilogb(target.threads);
  DirectLayout best{};
  double fewest = INFINITY;
  for (int tile = first; tile <= last; ++tile) {
    for (int column_bits = 0; column_bits <= thread_bits; ++column_bits) {
      const size_t columns = thread_tile(tile).columns << column_bits;
      for (int slice_bits = 0; column_bits + slice_bits <= thread_bits; ++slice_bits) {
        const int group_bits = thread_bits - column_bits - slice_bits;
        const size_t tiles =
            count_tiles(product, target.frames, thread_tile(tile).rows << group_bits, columns);
        const DirectLayout layout{tile,
                                  column_bits,
                                  slice_bits,
                                  group_bits,
                                  Divisor::of(divide_up(product.columns, columns)),
                                  uint32_t(tiles)};
        const double cycles = estimate_cycles(product, deepest, target, layout);
        if (cycles < fewest) best = layout;
        fewest = std::min(fewest, cycles);
      }
    }
  }
  return best;
}

int choose_slice_bits(const Product& product, const Phase* phases, const DirectTarget& target,
                      Packing packing, int warp_tile) {
  const WarpTile tile = kWarpTiles[warp_tile];
  const size_t tiles = count_tiles(product, target.frames, tile.rows, tile.columns);
  const size_t stages = divide_up(deepest_phase(product, phases).depth, stage_depth(packing));
  int bits = 0;
  while ((2 << bits) <= tile.warps && (size_t{2} << bits) <= stages &&
         (tiles << bits) < size_t{8} * target.multiprocessors) {
    ++bits;
  }
  return bits;
}

}  // namespace csgan::cuda
