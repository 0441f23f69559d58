// The product for few rows or few columns: single frames, and layers next to the image.
//
// Nothing is staged. Neighbouring threads read neighbouring 16-byte chunks of weights, and the
// depth is cut into slices so that every thread has work however small the output is. Slices in
// one warp meet by shuffles, and the rest in shared memory, always in the same order.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/implicit_rows.cuh"
#include "cuda/kernels/reduce.cuh"

namespace csgan::cuda {

// Adds quads `quad`, `quad + stride`... below `end` to `sums`, and returns the next one.
template <bool Aligned, int Prefetch, int Rows, int Columns>
__device__ __forceinline__ uint32_t sum_quads(const float* workspace, const Product& product,
                                              const Phase& phase, const Place (&origins)[Rows],
                                              const uint32_t (&columns)[Columns], uint32_t quad,
                                              uint32_t stride, uint32_t end,
                                              float (&sums)[Rows][Columns]) {
  const uint4* weights = product.weights + phase.first_chunk[0];
#pragma unroll 1
  while (quad < end) {
    uint4 chunks[Prefetch][Columns];
#pragma unroll
    for (int p = 0; p < Prefetch; ++p) {
      const uint32_t ahead = quad + p * stride;
      const uint4* row = weights + size_t{ahead} * product.columns;
#pragma unroll
      for (int c = 0; c < Columns; ++c) {
        chunks[p][c] = ahead < end ? __ldg(row + columns[c]) : uint4{0, 0, 0, 0};
      }
    }
#pragma unroll
    for (int p = 0; p < Prefetch; ++p) {
      if (quad >= end) break;
      float4 values[Rows];
      load_quads<Aligned>(workspace, product, phase, origins, quad, values);
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) {
          sums[r][c] = add_dot(sums[r][c], values[r], as_floats(chunks[p][c]));
        }
      }
      quad += stride;
    }
  }
  return quad;
}

// Where one tile lies, and how its partial sums are laid out: (warp slice, row, column).
struct DirectTile {
  uint32_t first_row;
  uint32_t rows;  // in the whole phase
  uint32_t first_column;
  int row_bits;
  int column_bits;
  int lane_slice_bits;  // the low bits of the slice, which vary within a warp
};

template <int Index>
__device__ __forceinline__ void block_sum_tile(const float* workspace, const Step& step,
                                               const Phase& phase, const DirectTile& tile,
                                               uint32_t frame_size, float* partials) {
  constexpr ThreadTile kTile = thread_tile(Index);
  const Product& product = step.product;
  const DirectLayout& layout = step.direct;
  const uint32_t slices = 1u << layout.slice_bits;
  const uint32_t column = threadIdx.x & ((1u << layout.column_bits) - 1);
  const uint32_t slice = (threadIdx.x >> layout.column_bits) & (slices - 1);
  const uint32_t group = threadIdx.x >> (layout.column_bits + layout.slice_bits);

  Place origins[kTile.rows];
  uint32_t columns[kTile.columns];
#pragma unroll
  for (int r = 0; r < kTile.rows; ++r) {
    const uint32_t row = tile.first_row + group + (r << layout.group_bits);
    origins[r] = row_origin(step, phase, row, tile.rows, frame_size);
  }
#pragma unroll
  for (int c = 0; c < kTile.columns; ++c) {
    columns[c] = min(tile.first_column + column + (c << layout.column_bits), product.columns - 1);
  }

  float sums[kTile.rows][kTile.columns] = {};
  const uint32_t rest = sum_quads<true, kTile.prefetch>(workspace, product, phase, origins, columns,
                                                        slice, slices, phase.vector_quads, sums);
  sum_quads<false, 1>(workspace, product, phase, origins, columns, rest, slices, phase.chunks[0],
                      sums);

#pragma unroll 1
  for (int bit = 0; bit < tile.lane_slice_bits; ++bit) {
#pragma unroll
    for (int r = 0; r < kTile.rows; ++r) {
#pragma unroll
      for (int c = 0; c < kTile.columns; ++c) {
        sums[r][c] += __shfl_xor_sync(kWholeWarp, sums[r][c], 1 << (layout.column_bits + bit));
      }
    }
  }
  if ((slice & ((1u << tile.lane_slice_bits) - 1)) != 0) return;
  const uint32_t first_row = ((slice >> tile.lane_slice_bits) << tile.row_bits) + group;
#pragma unroll
  for (int r = 0; r < kTile.rows; ++r) {
    float* row = partials + ((first_row + (r << layout.group_bits)) << tile.column_bits);
#pragma unroll
    for (int c = 0; c < kTile.columns; ++c) row[column + (c << layout.column_bits)] = sums[r][c];
  }
}

__device__ __forceinline__ void block_store_tile(const Team& team, const Step& step,
                                                 const Phase& phase, const DirectTile& tile,
                                                 uint32_t frame_size, const float* partials) {
  const uint32_t outputs = 1u << (tile.row_bits + tile.column_bits);
  const uint32_t warp_slices = 1u << (step.direct.slice_bits - tile.lane_slice_bits);
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < outputs; i += blockDim.x) {
    const uint32_t row = tile.first_row + (i >> tile.column_bits);
    const uint32_t column = tile.first_column + (i & ((1u << tile.column_bits) - 1));
    if (row >= tile.rows || column >= step.product.columns) continue;
    const float bias = bias_of(step.output, column);
    float sum = 0;
#pragma unroll 4
    for (uint32_t slice = 0; slice < warp_slices; ++slice) sum += partials[slice * outputs + i];
    store_output(team, step.output, row_destination(step.product, phase, row, frame_size) + column,
                 sum, bias);
  }
}

// Tiles are numbered by (rows, phase, columns), so that blocks which run together read the same
// part of src.
__device__ __forceinline__ uint32_t phase_of_tile(const Step& step, uint32_t number) {
  return step.product.first_phase +
         step.product.phases.remainder(step.direct.column_tiles.quotient(number));
}

constexpr int kAnyThreadTile = -1;

// Computes one tile of `step` on `frames` frames. `partials` holds a ThreadTile for each thread,
// and is free again after the block's next barrier.
template <int Index>
__device__ __forceinline__ void block_direct_product(const Team& team, const Step& step,
                                                     const Phase& phase, uint32_t number,
                                                     uint32_t frames, uint32_t frame_size,
                                                     float* partials) {
  const DirectLayout& layout = step.direct;
  const int index = Index == kAnyThreadTile ? layout.thread_tile : Index;
  DirectTile tile;
  tile.row_bits = layout.group_bits + __ffs(thread_tile(index).rows) - 1;
  tile.column_bits = layout.column_bits + __ffs(thread_tile(index).columns) - 1;
  tile.lane_slice_bits = max(0, min(layout.slice_bits, __ffs(kWarpSize) - 1 - layout.column_bits));
  tile.rows = frames * phase.positions.value;
  tile.first_row = step.product.phases.quotient(layout.column_tiles.quotient(number))
                   << tile.row_bits;
  tile.first_column = layout.column_tiles.remainder(number) << tile.column_bits;
  if (tile.first_row >= tile.rows) return;
  const Output& output = step.output;
  if (output.bias && threadIdx.x < (1u << tile.column_bits)) {
    prefetch(output.bias + output.bias_period.remainder(tile.first_column + threadIdx.x));
  }

  if (index == 0) {
    block_sum_tile<0>(team.workspace, step, phase, tile, frame_size, partials);
  } else if (index == 1) {
    block_sum_tile<1>(team.workspace, step, phase, tile, frame_size, partials);
  } else {
    block_sum_tile<2>(team.workspace, step, phase, tile, frame_size, partials);
  }
  __syncthreads();
  block_store_tile(team, step, phase, tile, frame_size, partials);
}

}  // namespace csgan::cuda
