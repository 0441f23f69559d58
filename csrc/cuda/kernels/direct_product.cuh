// The product for few rows or few columns: single frames, and layers next to the image.
//
// Nothing is staged. Neighbouring threads read neighbouring 16-byte chunks of weights, and the
// depth is cut into slices so that every thread has work however small the output is. Slices in
// one warp meet by shuffles, and the rest in shared memory, always in the same order.
//
// On one frame the time is nearly all latency. So whatever does not need the previous step's
// result is done before waiting for it, and all the loads that do need it leave together.
#pragma once

#include <type_traits>

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/implicit_rows.cuh"
#include "cuda/kernels/reduce.cuh"

namespace csgan::cuda {

// Where one tile lies, and how its partial sums are laid out: (warp slice, row, column).
struct DirectTile {
  uint32_t first_row;
  uint32_t rows;  // in the whole phase, for a full workspace
  uint32_t first_column;
  int row_bits;
  int column_bits;
  int lane_slice_bits;  // the low bits of the slice, which vary within a warp
};

// One thread's part of a tile.
template <int Index, bool Aligned>
class SliceSums {
 public:
  __device__ __forceinline__ SliceSums(const Step& step, const Phase& phase, const DirectTile& tile,
                                       uint32_t frame_size)
      : product_(step.product), layout_(step.direct), phase_(phase), quad_(slice()) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      origins_[r] = row_origin(step, phase, tile.first_row + row(r), tile.rows, frame_size);
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      columns_[c] = min(tile.first_column + column(c), product_.columns - 1);
    }
    prepare();
#pragma unroll
    for (int p = 0; p < kAhead; ++p) sources_[p].settle();
  }

  __device__ __forceinline__ void sum(const float* workspace) {
#pragma unroll 1
    for (;;) {
      Quad values[kAhead][kRows];
#pragma unroll
      for (int p = 0; p < kAhead; ++p) sources_[p].read(workspace, values[p]);
#pragma unroll
      for (int p = 0; p < kAhead; ++p) {
        if (Aligned) clear_past_depth(phase_, quad(p), values[p]);
#pragma unroll
        for (int i = 0; i < kRows * kColumns; ++i) {
          float& sum = sums_[i / kColumns][i % kColumns];
          sum = add_dot(sum, values[p][i / kColumns], as_quad(chunks_[p][i % kColumns]));
        }
      }
      quad_ = quad(kAhead);
      if (quad_ >= phase_.quads()) return;
      prepare();
    }
  }

  __device__ __forceinline__ void spill(const DirectTile& tile, float* partials) {
#pragma unroll 1
    for (int bit = 0; bit < tile.lane_slice_bits; ++bit) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        float& sum = sums_[i / kColumns][i % kColumns];
        sum += __shfl_xor_sync(kWholeWarp, sum, 1 << (layout_.column_bits + bit));
      }
    }
    if ((slice() & ((1u << tile.lane_slice_bits) - 1)) != 0) return;
    const uint32_t first_row = (slice() >> tile.lane_slice_bits) << tile.row_bits;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float* line = partials + ((first_row + row(r)) << tile.column_bits);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) line[column(c)] = sums_[r][c];
    }
  }

 private:
  static constexpr int kRows = thread_tile(Index).rows;
  static constexpr int kColumns = thread_tile(Index).columns;
  static constexpr int kAhead = thread_tile(Index).prefetch / (Aligned ? 1 : 2);

  __device__ __forceinline__ uint32_t slice() const {
    return (threadIdx.x >> layout_.column_bits) & ((1u << layout_.slice_bits) - 1);
  }
  __device__ __forceinline__ uint32_t row(int r) const {
    return (threadIdx.x >> (layout_.column_bits + layout_.slice_bits)) + (r << layout_.group_bits);
  }
  __device__ __forceinline__ uint32_t column(int c) const {
    return (threadIdx.x & ((1u << layout_.column_bits) - 1)) + (c << layout_.column_bits);
  }
  __device__ __forceinline__ uint32_t quad(int p) const {
    return quad_ + (p << layout_.slice_bits);
  }

  // Asks for the next quads' weights, and finds their values.
  __device__ __forceinline__ void prepare() {
    const uint4* weights = product_.weights[kPlainPacking] + phase_.first_chunk[kPlainPacking];
#pragma unroll
    for (int p = 0; p < kAhead; ++p) {
      const uint4* line = weights + size_t{quad(p)} * product_.columns;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        chunks_[p][c] = quad(p) < phase_.quads() ? line[columns_[c]] : uint4{0, 0, 0, 0};
      }
    }
#pragma unroll
    for (int p = 0; p < kAhead; ++p) sources_[p].locate(product_, phase_, origins_, quad(p));
  }

  const Product& product_;
  const DirectLayout& layout_;
  const Phase& phase_;
  uint32_t quad_;
  Place origins_[kRows];
  uint32_t columns_[kColumns];
  uint4 chunks_[kAhead][kColumns];
  QuadSources<Aligned, kRows> sources_[kAhead];
  float sums_[kRows][kColumns] = {};
};

// One of a tile's outputs, and what its epilogue needs.
class DirectOutput {
 public:
  __device__ __forceinline__ DirectOutput(const Step& step, const Phase& phase,
                                          const DirectTile& tile, uint32_t i, uint32_t frame_size) {
    const uint32_t row = i >> tile.column_bits;
    const uint32_t column = tile.first_column + (i & ((1u << tile.column_bits) - 1));
    const bool exists = row < (1u << tile.row_bits) && column < step.product.columns;
    row_ = exists ? tile.first_row + row : UINT32_MAX;
    index_ = row_destination(step.product, phase, tile.first_row + row, frame_size) + column;
    bias_ = bias_of<1>(step.output, column);
  }

  __device__ __forceinline__ void fetch(const Team& team, const Output& output, uint32_t rows) {
    operands_ = load_operands<1>(team, output, index_, row_ < rows);
  }

  __device__ __forceinline__ void store(const Team& team, const Output& output, uint32_t rows,
                                        const float* partials, uint32_t stride,
                                        uint32_t count) const {
    if (row_ >= rows) return;
    float sum = 0;
#pragma unroll 4
    for (uint32_t slice = 0; slice < count; ++slice) sum += partials[slice * stride];
    store_output(team, output, index_, {sum}, bias_, operands_);
  }

 private:
  uint32_t row_;
  uint32_t index_;
  Floats<1> bias_;
  Operands<1> operands_{};
};

constexpr int kAnyThreadTile = -1;

// Computes one tile of `step`. `await()` waits until src is ready, and gives the number of frames,
// which is at most `capacity`. `partials` holds a ThreadTile for each thread, and is free again
// after the block's next barrier.
template <int Index, class Await>
__device__ __forceinline__ void block_direct_product(const Team& team, const Step& step,
                                                     const Phase& phase, const TileNumber& number,
                                                     uint32_t capacity, uint32_t frame_size,
                                                     float* partials, Await await) {
  const DirectLayout& layout = step.direct;
  const int index = Index == kAnyThreadTile ? layout.thread_tile : Index;
  DirectTile tile;
  tile.row_bits = layout.group_bits + __ffs(thread_tile(index).rows) - 1;
  tile.column_bits = layout.column_bits + __ffs(thread_tile(index).columns) - 1;
  tile.lane_slice_bits = max(0, min(layout.slice_bits, __ffs(kWarpSize) - 1 - layout.column_bits));
  tile.rows = capacity * phase.positions.value;
  tile.first_row = number.row << tile.row_bits;
  tile.first_column = number.column << tile.column_bits;

  // In one launch there is no wait to fill, and no register to spare.
  constexpr bool kLooksAhead = Index != kAnyThreadTile;
  DirectOutput output(step, phase, tile, threadIdx.x, frame_size);
  uint32_t rows;
  const auto sum_with = [&](auto sums) {
    rows = await() * phase.positions.value;
    if (tile.first_row >= rows) return;
    if (kLooksAhead) output.fetch(team, step.output, rows);
    sums.sum(team.workspace);
    sums.spill(tile, partials);
  };
  const auto sum_tile = [&](auto which) {
    constexpr int kIndex = decltype(which)::value;
    step.product.aligned ? sum_with(SliceSums<kIndex, true>(step, phase, tile, frame_size))
                         : sum_with(SliceSums<kIndex, false>(step, phase, tile, frame_size));
  };
  if (index == 0)
    sum_tile(std::integral_constant<int, 0>());
  else if (index == 1)
    sum_tile(std::integral_constant<int, 1>());
  else
    sum_tile(std::integral_constant<int, 2>());
  if (tile.first_row >= rows) return;
  __syncthreads();

  const uint32_t outputs = 1u << (tile.row_bits + tile.column_bits);
  const uint32_t warp_slices = 1u << (layout.slice_bits - tile.lane_slice_bits);
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < outputs; i += blockDim.x) {
    if (!kLooksAhead || i != threadIdx.x) {
      output = DirectOutput(step, phase, tile, i, frame_size);
      output.fetch(team, step.output, rows);
    }
    output.store(team, step.output, rows, partials + i, outputs, warp_slices);
  }
}

}  // namespace csgan::cuda
