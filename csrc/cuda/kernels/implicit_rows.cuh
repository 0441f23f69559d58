// Reads the rows of a Product's left matrix straight from the src image, a quad at a time.
// Coordinates are unsigned: a negative one wraps around, so one comparison checks both borders.
#pragma once

#include "cuda/kernels/floats.cuh"
#include "cuda/steps.h"

namespace csgan::cuda {

struct Position {
  uint32_t frame;
  uint32_t y;
  uint32_t x;
};

// A place in the src image, or a displacement in it, with its index in the workspace.
struct Place {
  uint32_t index;
  uint32_t y;
  uint32_t x;
};

__device__ __forceinline__ Position position_of(const Phase& phase, uint32_t row) {
  const uint32_t position = phase.positions.remainder(row);
  return {phase.positions.quotient(row), phase.width.quotient(position),
          phase.width.remainder(position)};
}

// Where the first tap of `row` reads. Rows from `rows` on lie outside the image, and read zeros.
__device__ __forceinline__ Place row_origin(const Step& step, const Phase& phase, uint32_t row,
                                            uint32_t rows, uint32_t frame_size) {
  if (row >= rows) return {0, 1u << 31, 0};
  const Product& product = step.product;
  const Position position = position_of(phase, row);
  const uint32_t y = position.y * product.src_stride.y + phase.src_origin.y;
  const uint32_t x = position.x * product.src_stride.x + phase.src_origin.x;
  const uint32_t element = (y * product.src_width + x) * product.channels.value;
  return {position.frame * frame_size + step.src + element, y, x};
}

// The index of the first column of `row`, for store_output.
__device__ __forceinline__ uint32_t row_destination(const Product& product, const Phase& phase,
                                                    uint32_t row, uint32_t frame_size) {
  const Position position = position_of(phase, row);
  const uint32_t y = position.y * product.dst_stride.y + phase.dst_origin.y;
  const uint32_t x = position.x * product.dst_stride.x + phase.dst_origin.x;
  return position.frame * frame_size + (y * product.dst_width + x) * product.columns;
}

__device__ __forceinline__ Place displacement(const Product& product, const Phase& phase,
                                              uint32_t depth) {
  const uint32_t tap = product.channels.quotient(depth);
  const uint32_t y = phase.taps_x.quotient(tap) * product.tap_stride.y;
  const uint32_t x = phase.taps_x.remainder(tap) * product.tap_stride.x;
  return {(y * product.src_width + x - tap) * product.channels.value + depth, y, x};
}

// Tiles are numbered by (rows, phase, columns), so that blocks which run together read the same
// part of src.
struct TileNumber {
  uint32_t row;
  uint32_t phase;  // among all the program's
  uint32_t column;
};

__device__ __forceinline__ TileNumber split_tile_number(const Product& product,
                                                        const Divisor& column_tiles,
                                                        uint32_t number) {
  const uint32_t band = column_tiles.quotient(number);
  return {product.phases.quotient(band), product.first_phase + product.phases.remainder(band),
          column_tiles.remainder(number)};
}

// Where one quad of each of several rows lies. `Aligned` is Product::aligned; without it, a quad
// is read value by value. Any quad may be asked for, even one past the depth.
template <bool Aligned, int Rows>
class QuadSources {
 public:
  __device__ __forceinline__ void locate(const Product& product, const Phase& phase,
                                         const Place (&origins)[Rows], uint32_t quad) {
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      const Place move = displacement(product, phase, 4 * quad + k);
      const uint32_t height = 4 * quad + k < phase.depth ? product.src_height : 0;
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const bool inside =
            origins[r].y + move.y < height && origins[r].x + move.x < product.src_width;
        indices_[r][k] = inside ? origins[r].index + move.index : product.zeros;
      }
    }
  }

  // Every index is below 2^31. Checking that makes the compiler compute them here, where it would
  // otherwise put the work off until they are used.
  __device__ __forceinline__ void settle() const {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < Rows * kLoads; ++i) bits |= indices_[i / kLoads][i % kLoads];
    if (bits > INT32_MAX) __trap();
  }

  __device__ __forceinline__ void read(const float* workspace, Quad (&out)[Rows]) const {
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      if constexpr (Aligned) {
        out[r] = load<4>(workspace + indices_[r][0]);
      } else {
#pragma unroll
        for (int k = 0; k < 4; ++k) out[r][k] = workspace[indices_[r][k]];
      }
    }
  }

 private:
  static constexpr int kLoads = Aligned ? 1 : 4;
  uint32_t indices_[Rows][kLoads];
};

template <int Rows>
__device__ __forceinline__ void load_quads(const float* workspace, const Product& product,
                                           const Phase& phase, const Place (&origins)[Rows],
                                           uint32_t quad, Quad (&out)[Rows]) {
  const auto load_from = [&](auto sources) {
    sources.locate(product, phase, origins, quad);
    sources.read(workspace, out);
  };
  product.aligned ? load_from(QuadSources<true, Rows>{}) : load_from(QuadSources<false, Rows>{});
}

// An aligned load of a ragged last quad brings whatever follows src, which may be NaN. This is
// apart from the load so that the load can stay in flight.
template <int Rows>
__device__ __forceinline__ void clear_past_depth(const Phase& phase, uint32_t quad,
                                                 Quad (&quads)[Rows]) {
  if (phase.depth % 4 == 0 || quad != phase.depth / 4) return;
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
#pragma unroll
    for (uint32_t k = 1; k < 4; ++k) quads[r][k] = k < phase.depth % 4 ? quads[r][k] : 0;
  }
}

}  // namespace csgan::cuda
