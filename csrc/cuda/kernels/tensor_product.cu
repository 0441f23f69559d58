// The product on tensor cores. Each warp sums one WarpTile by itself, from operands that come
// straight through L1 into its registers, a stage ahead. A block's warps take neighbouring rows,
// and so share the weights in L1; where there are too few tiles to fill the GPU, they take slices
// of the depth instead.
#include <algorithm>

#include "csgan.h"
#include "cuda/kernels.h"
#include "cuda/kernels/frame_steps.cuh"
#include "cuda/kernels/implicit_rows.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/spilled_sums.cuh"
#include "cuda/kernels/tensor_math.cuh"

namespace csgan::cuda {
namespace {

constexpr int kLeastTensorWarps = 4;  // one for each tensor core
constexpr float kMaxHalf = 65504.0f;

template <class Math, int Rows, int Columns>
class WarpSums {
 public:
  // An odd multiple of 8 keeps the four rows that half a warp spills in different banks.
  static constexpr int kSpillStride = Columns | 8;

  __device__ __forceinline__ WarpSums(const Step& step, const Phase& phase, uint32_t first_row,
                                      uint32_t rows, uint32_t first_column, uint32_t frame_size)
      : weights_(step.product.weights[Math::kPacking] + phase.first_chunk[Math::kPacking] +
                 first_column * 4 + threadIdx.x % kWarpSize) {
#pragma unroll
    for (int r = 0; r < kMyRows; ++r) {
      origins_[r] = row_origin(step, phase, first_row + row(r), rows, frame_size);
    }
  }

  // Columns past the last read other weights, or the padding after them, and are not stored.
  __device__ __forceinline__ void fetch_weights(const Product& product, uint32_t stage) {
    const uint4* at = weights_ + size_t{4 * stage} * product.columns;
#pragma unroll
    for (int c = 0; c < kAcross; ++c) chunks_[c] = at[c * kWarpSize];
  }

  // Takes every `stride`-th stage. The weights of the first must have been fetched.
  __device__ __forceinline__ void sum(const float* workspace, const Product& product,
                                      const Phase& phase, uint32_t stage, uint32_t stride,
                                      uint32_t end) {
    fetch_rows(workspace, product, phase, stage);
#pragma unroll 1
    while (stage < end) {
      typename Math::Operand rows[kMyRows], columns[kAcross];
      convert_rows(phase, stage, rows);
#pragma unroll
      for (int c = 0; c < kAcross; ++c) columns[c] = Math::of_column(chunks_[c]);
      stage += stride;
      if (stage < end) {
        fetch_weights(product, stage);
        fetch_rows(workspace, product, phase, stage);
      }
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
#pragma unroll
        for (int r = 0; r < kMyRows; r += 2) {
          Math::multiply(sums_[r / 2][c], rows[r], rows[r + 1], columns[c]);
        }
      }
    }
  }

  __device__ __forceinline__ void report_overflow(float* workspace, const FrameLayout& layout,
                                                  const Phase& phase, uint32_t first_row) const {
#pragma unroll
    for (int r = 0; r < kMyRows; ++r) {
      if (kIsHalf && largest_[r] > kMaxHalf) {
        float* frame = workspace + phase.positions.quotient(first_row + row(r)) * layout.size;
        atomicCAS(&state_of(frame, layout).status, CSGAN_FRAME_OK, CSGAN_FRAME_OVERFLOW);
      }
    }
  }

  __device__ __forceinline__ void spill(float* tile) const {
#pragma unroll
    for (int r = 0; r < kMyRows; ++r) {
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
        const float* pair = sums_[r / 2][c] + r % 2 * 2;
        float* at = tile + row(r) * kSpillStride + 8 * c + 2 * (threadIdx.x % 4);
        *reinterpret_cast<Floats<2>*>(at) = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr bool kIsHalf = Math::kPacking == kHalfPacking;
  static constexpr int kMyRows = Rows / 8;
  static constexpr int kAcross = Columns / 8;

  static __device__ __forceinline__ uint32_t row(int r) {
    return threadIdx.x % kWarpSize / 4 + 8 * r;
  }
  static __device__ __forceinline__ uint32_t quad(uint32_t stage, int q) {
    return (stage * Math::kQuads + q) * 4 + threadIdx.x % 4;
  }

  __device__ __forceinline__ void fetch_rows(const float* workspace, const Product& product,
                                             const Phase& phase, uint32_t stage) {
#pragma unroll
    for (int q = 0; q < Math::kQuads; ++q) {
      load_quads(workspace, product, phase, origins_, quad(stage, q), quads_[q]);
    }
  }

  __device__ __forceinline__ void convert_rows(const Phase& phase, uint32_t stage,
                                               typename Math::Operand (&rows)[kMyRows]) {
#pragma unroll
    for (int q = 0; q < Math::kQuads; ++q) clear_past_depth(phase, quad(stage, q), quads_[q]);
#pragma unroll
    for (int r = 0; r < kMyRows; ++r) {
      Quad quads[Math::kQuads];
#pragma unroll
      for (int q = 0; q < Math::kQuads; ++q) {
        quads[q] = quads_[q][r];
#pragma unroll
        for (int k = 0; kIsHalf && k < 4; ++k) largest_[r] = fmaxf(largest_[r], fabsf(quads[q][k]));
      }
      rows[r] = Math::of_row(quads);
    }
  }

  const uint4* weights_;
  Place origins_[kMyRows];
  Quad quads_[Math::kQuads][kMyRows];
  uint4 chunks_[kAcross];
  float sums_[kMyRows / 2][kAcross][4] = {};
  float largest_[kMyRows] = {};
};

// Shared memory holds each warp's sums, and then each row's destination.
template <class Math, int Rows, int Columns>
constexpr size_t tensor_shared_bytes(int warps) {
  return sizeof(float) * warps * Rows * (WarpSums<Math, Rows, Columns>::kSpillStride + 1);
}

template <class Math, int Rows, int Columns, int MostWarps>
__global__ void __launch_bounds__(MostWarps* kWarpSize, 1)
    tensor_product_kernel(const Workspace workspace, const FrameLayout layout, const Step step,
                          const Phase* phases, const Divisor column_tiles, const int slice_bits) {
  using Sums = WarpSums<Math, Rows, Columns>;
  if (Math::kPacking == kSplitPacking && !has_sm_80_mma()) __trap();
  admit_next_kernel();
  const Product& product = step.product;
  const TileNumber number = split_tile_number(product, column_tiles, blockIdx.x);
  const Phase phase = phases[number.phase];
  const uint32_t warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const uint32_t slices = 1u << slice_bits, slice = warp & (slices - 1);
  const uint32_t block_rows = (warps >> slice_bits) * Rows, warp_row = (warp >> slice_bits) * Rows;
  const uint32_t first_row = number.row * block_rows, first_column = number.column * Columns;
  const uint32_t stages = (phase.quads() + 4 * Math::kQuads - 1) / (4 * Math::kQuads);

  float* spilled = reinterpret_cast<float*>(shared_memory());
  uint32_t* destinations = reinterpret_cast<uint32_t*>(spilled + warps * Rows * Sums::kSpillStride);
  if (threadIdx.x < block_rows) {
    destinations[threadIdx.x] =
        row_destination(product, phase, first_row + threadIdx.x, layout.size);
  }
  Sums sums(step, phase, first_row + warp_row, workspace.capacity * phase.positions.value,
            first_column, layout.size);
  if (slice < stages) sums.fetch_weights(product, slice);
  const uint32_t rows = await_frames(workspace) * phase.positions.value;
  if (first_row >= rows) return;

  if (slice < stages && first_row + warp_row < rows) {
    sums.sum(workspace.frames, product, phase, slice, slices, stages);
  }
  sums.report_overflow(workspace.frames, layout, phase, first_row + warp_row);
  sums.spill(spilled + (slice * block_rows + warp_row) * Sums::kSpillStride);
  __syncthreads();
  block_store_sums<Columns, Sums::kSpillStride>(
      workspace.frames, step,
      {spilled, destinations, min(rows - first_row, block_rows), first_column, slices,
       block_rows * Sums::kSpillStride,
       Math::kPacking == kHalfPacking ? product.half_scale : 1.0f});
}

template <class Math, int Index = 0>
void launch_warp_tiles(const LayerLaunch& launch, const Step& step, int warp_tile, int slice_bits) {
  constexpr WarpTile kTile = kWarpTiles[Index];
  constexpr auto shared_bytes = tensor_shared_bytes<Math, kTile.rows, kTile.columns>;
  static_assert(shared_bytes(kTile.warps) <= kDefaultSharedBytes);
  if constexpr (Index + 1 < kWarpTileCount) {
    if (warp_tile != Index) {
      return launch_warp_tiles<Math, Index + 1>(launch, step, warp_tile, slice_bits);
    }
  }
  const Product& product = step.product;
  const int warps = std::max(kLeastTensorWarps, 1 << slice_bits);
  const int block_rows = (warps >> slice_bits) * kTile.rows;
  LaunchConfig(count_tiles(product, launch.workspace.capacity, block_rows, kTile.columns),
               warps * kWarpSize, shared_bytes(warps), launch.stream)
      .overlap(launch.overlap)
      .launch(tensor_product_kernel<Math, kTile.rows, kTile.columns, kTile.warps>, launch.workspace,
              launch.layout, step, launch.phases,
              Divisor::of(divide_up(product.columns, kTile.columns)), slice_bits);
}

}  // namespace

void launch_tensor_product(const LayerLaunch& launch, const Step& step, Packing packing,
                           int warp_tile, int slice_bits) {
  const auto launch_tiles =
      packing == kHalfPacking ? launch_warp_tiles<HalfMath> : launch_warp_tiles<SplitMath>;
  launch_tiles(launch, step, warp_tile, slice_bits);
}

}  // namespace csgan::cuda
