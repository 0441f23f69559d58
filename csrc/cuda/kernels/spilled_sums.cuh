// The end of a tiled or tensor-core product. The sums leave through shared memory, which makes the
// stores coalesce and keeps the epilogue to one copy in the instruction cache.
#pragma once

#include "cuda/kernels/epilogue.cuh"

namespace csgan::cuda {

// A (slice, row, column) array in shared memory, whose slices add up to a part of dst.
struct SpilledSums {
  const float* values;
  const uint32_t* destinations;  // the row_destination of each row
  uint32_t rows;                 // those to store
  uint32_t first_column;
  uint32_t slices;
  uint32_t slice_stride;
  float scale;
};

template <int N, int Columns, int Stride>
__device__ __forceinline__ void block_store_vectors(const Team& team, const Step& step,
                                                    const SpilledSums& sums) {
  constexpr uint32_t kAcross = Columns / N;
  const uint32_t rows_at_once = blockDim.x / kAcross, offset = threadIdx.x % kAcross * N;
  const uint32_t column = sums.first_column + offset;
  if (column >= step.product.columns || threadIdx.x >= rows_at_once * kAcross) return;
  const Floats<N> bias = bias_of<N>(step.output, column);
#pragma unroll 1
  for (uint32_t row = threadIdx.x / kAcross; row < sums.rows; row += rows_at_once) {
    const uint32_t index = sums.destinations[row] + column;
    const Operands<N> operands = load_operands<N>(team, step.output, index);
    const float* at = sums.values + row * Stride + offset;
    Floats<N> sum{};
    sum.add(load<N>(at), sums.scale);
#pragma unroll 1
    for (uint32_t slice = 1; slice < sums.slices; ++slice) {
      sum.add(load<N>(at + slice * sums.slice_stride), sums.scale);
    }
    store_output(team, step.output, index, sum, bias, operands);
  }
}

// Rows have `Columns` values, and start `Stride` apart; both are multiples of four.
template <int Columns, int Stride>
__device__ __forceinline__ void block_store_sums(float* workspace, const Step& step,
                                                 const SpilledSums& sums) {
  const Team team = block_team(workspace);
  if (step.product.columns % 4 == 0) {
    block_store_vectors<4, Columns, Stride>(team, step, sums);
  } else {
    block_store_vectors<1, Columns, Stride>(team, step, sums);
  }
}

}  // namespace csgan::cuda
