// Reads the rows of a Product's left matrix straight from the src image, a quad (four consecutive
// values of the depth) at a time. Coordinates are unsigned: a negative one wraps around, so one
// comparison checks both borders.
#pragma once

#include "cuda/kernels/intrinsics.cuh"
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

__device__ __forceinline__ bool is_inside(const Product& product, const Place& origin,
                                          const Place& move) {
  return origin.y + move.y < product.src_height && origin.x + move.x < product.src_width;
}

// `Aligned` is for quads below Phase::vector_quads. Any other quad, even one past the end of the
// depth, is read value by value.
template <bool Aligned, int Rows>
__device__ __forceinline__ void load_quads(const float* workspace, const Product& product,
                                           const Phase& phase, const Place (&origins)[Rows],
                                           uint32_t quad, float4 (&out)[Rows]) {
  if constexpr (Aligned) {
    const Place move = displacement(product, phase, 4 * quad);
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      out[r] = is_inside(product, origins[r], move)
                   ? *reinterpret_cast<const float4*>(workspace + (origins[r].index + move.index))
                   : float4{0, 0, 0, 0};
    }
  } else {
    float values[Rows][4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Place move = displacement(product, phase, 4 * quad + k);
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        values[r][k] = 4 * quad + k < phase.depth && is_inside(product, origins[r], move)
                           ? workspace[origins[r].index + move.index]
                           : 0.0f;
      }
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      out[r] = {values[r][0], values[r][1], values[r][2], values[r][3]};
    }
  }
}

__device__ __forceinline__ float4 as_floats(const uint4& chunk) {
  return {__uint_as_float(chunk.x), __uint_as_float(chunk.y), __uint_as_float(chunk.z),
          __uint_as_float(chunk.w)};
}

__device__ __forceinline__ float add_dot(float sum, const float4& a, const float4& b) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

}  // namespace csgan::cuda
