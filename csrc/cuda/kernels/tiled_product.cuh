// The product for batches: an implicit GEMM, in which a block computes one BlockTile.
//
// The depth passes through shared memory in stages of four 16-byte chunks for each row and each
// column. There are two stages, and the next one's global loads are in flight, in registers, while
// the current one is multiplied. `Math` is the arithmetic:
//   kQuads              quads in a chunk: 1 in float32, 2 in half precision
//   to_chunk(quads)     converts them
//   multiply(a, b)      adds one stage to the thread's sums
//   spill<Half>(tile)   writes out its sums for one half of the rows, kSpillPadding apart
#pragma once

#include <algorithm>

#include "csgan.h"
#include "cuda/kernels.h"
#include "cuda/kernels/frame_steps.cuh"
#include "cuda/kernels/implicit_rows.cuh"
#include "cuda/kernels/launch.cuh"

namespace csgan::cuda {

constexpr int kStageChunks = 4;
constexpr float kMaxHalf = 65504.0f;

// Where a chunk of a row or column sits in a stage. Eight threads touch all 32 banks once whether
// they take one chunk of eight lines or all four chunks of two.
__device__ __forceinline__ uint32_t slot(uint32_t line, uint32_t chunk) {
  return line * kStageChunks + (chunk ^ ((line >> 1) & 3));
}

// One thread's share of a stage, on its way from global to shared memory.
template <class Math>
class StageLoader {
 public:
  __device__ __forceinline__ StageLoader(const Step& step, const Phase& phase, uint32_t first_row,
                                         uint32_t rows, uint32_t first_column, uint32_t frame_size)
      : weights_((kIsHalf ? step.product.half_weights : step.product.weights) +
                 phase.first_chunk[kIsHalf] +
                 min(first_column + threadIdx.x % Math::kColumns, step.product.columns - 1)) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      origins_[r] = row_origin(step, phase, first_row + row(r), rows, frame_size);
    }
  }

  __device__ __forceinline__ void fetch(const float* workspace, const Product& product,
                                        const Phase& phase, uint32_t stage) {
#pragma unroll
    for (int q = 0; q < Math::kQuads; ++q) {
      const uint32_t quad = (stage * Math::kQuads + q) * kStageChunks + threadIdx.x % kStageChunks;
      if (quad < phase.vector_quads) {
        load_quads<true>(workspace, product, phase, origins_, quad, quads_[q]);
      } else {
        load_quads<false>(workspace, product, phase, origins_, quad, quads_[q]);
      }
    }
#pragma unroll
    for (int w = 0; w < kWeights; ++w) {
      const uint32_t chunk = stage * kStageChunks + weight_chunk(w);
      chunks_[w] = weight_chunk(w) < kStageChunks && chunk < phase.chunks[kIsHalf]
                       ? __ldg(weights_ + size_t{chunk} * product.columns)
                       : uint4{0, 0, 0, 0};
    }
  }

  __device__ __forceinline__ void put(uint4* a, uint4* b) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float4 quads[Math::kQuads];
#pragma unroll
      for (int q = 0; q < Math::kQuads; ++q) {
        const float4 v = quads[q] = quads_[q][r];
        if constexpr (kIsHalf) {
          largest_[r] = fmaxf(fmaxf(largest_[r], fmaxf(fabsf(v.x), fabsf(v.y))),
                              fmaxf(fabsf(v.z), fabsf(v.w)));
        }
      }
      a[slot(row(r), threadIdx.x % kStageChunks)] = Math::to_chunk(quads);
    }
#pragma unroll
    for (int w = 0; w < kWeights; ++w) {
      if (weight_chunk(w) < kStageChunks) {
        b[slot(threadIdx.x % Math::kColumns, weight_chunk(w))] = chunks_[w];
      }
    }
  }

  __device__ __forceinline__ void report_overflow(float* workspace, const FrameLayout& layout,
                                                  const Phase& phase, uint32_t first_row) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (kIsHalf && largest_[r] > kMaxHalf) {
        float* frame = workspace + phase.positions.quotient(first_row + row(r)) * layout.size;
        atomicCAS(&state_of(frame, layout).status, CSGAN_FRAME_OK, CSGAN_FRAME_OVERFLOW);
      }
    }
  }

 private:
  static constexpr bool kIsHalf = Math::kQuads == 2;
  static constexpr int kRows = Math::kRows * kStageChunks / kLayerThreads;
  static constexpr int kWeights = divide_up(Math::kColumns * kStageChunks, kLayerThreads);

  static __device__ __forceinline__ uint32_t row(int r) {
    return (threadIdx.x + r * kLayerThreads) / kStageChunks;
  }
  static __device__ __forceinline__ uint32_t weight_chunk(int w) {
    return (threadIdx.x + w * kLayerThreads) / Math::kColumns;
  }

  const uint4* weights_;
  Place origins_[kRows];
  float4 quads_[Math::kQuads][kRows];
  uint4 chunks_[kWeights];
  float largest_[kRows] = {};
};

// Shared memory holds each row's destination, and then the stages or, after them, half the sums.
template <class Math>
struct TileMemory {
  static constexpr int kStage = (Math::kRows + Math::kColumns) * kStageChunks;
  static constexpr int kSpillStride = Math::kColumns + Math::kSpillPadding;
  static constexpr size_t kBytes =
      Math::kRows * sizeof(uint32_t) +
      std::max(2 * kStage * sizeof(uint4), Math::kRows / 2 * kSpillStride * sizeof(float));
  static_assert(kBytes <= 48 * 1024, "more shared memory than a kernel gets without asking");
};

template <class Math>
__global__ void __launch_bounds__(kLayerThreads, Math::kRows* Math::kColumns > 128 * 64 ? 1 : 2)
    tiled_product_kernel(const Workspace workspace, const FrameLayout layout, const Step step,
                         const Phase* phases, const Divisor column_tiles) {
  using Memory = TileMemory<Math>;
  const Product& product = step.product;
  const uint32_t band = column_tiles.quotient(blockIdx.x);
  const Phase phase = phases[product.first_phase + product.phases.remainder(band)];
  const uint32_t first_row = product.phases.quotient(band) * Math::kRows;
  const uint32_t first_column = column_tiles.remainder(blockIdx.x) * Math::kColumns;
  const uint32_t column = first_column + threadIdx.x % Math::kColumns;
  const float bias = bias_of(step.output, column);
  await_previous_kernel();
  const uint32_t rows = live_frames(workspace) * phase.positions.value;
  if (first_row >= rows) return;

  uint32_t* destinations = reinterpret_cast<uint32_t*>(shared_memory());
  uint4* stages = reinterpret_cast<uint4*>(destinations + Math::kRows);
  if (threadIdx.x < Math::kRows) {
    destinations[threadIdx.x] =
        row_destination(product, phase, first_row + threadIdx.x, layout.size);
  }

  Math math;
  StageLoader<Math> loader(step, phase, first_row, rows, first_column, layout.size);
  const uint32_t stage_count = (phase.chunks[Math::kQuads - 1] + kStageChunks - 1) / kStageChunks;
#pragma unroll 1
  for (uint32_t stage = 0; stage <= stage_count; ++stage) {
    uint4* next = stages + stage % 2 * Memory::kStage;
    const uint4* current = stages + (stage + 1) % 2 * Memory::kStage;
    if (stage < stage_count) loader.fetch(workspace.frames, product, phase, stage);
    if (stage > 0) math.multiply(current, current + Math::kRows * kStageChunks);
    if (stage < stage_count) loader.put(next, next + Math::kRows * kStageChunks);
    __syncthreads();
  }
  loader.report_overflow(workspace.frames, layout, phase, first_row);

  // The sums leave through shared memory, which makes the stores coalesce and keeps the epilogue
  // to one copy in the instruction cache.
  const Team team{workspace.frames, 0, 1, 1};
  const float unscale = Math::kQuads == 2 ? product.half_scale : 1.0f;
  float* spilled = reinterpret_cast<float*>(stages);
#pragma unroll 1
  for (uint32_t half = 0; half < 2; ++half) {
    if (half == 0) {
      math.template spill<0>(spilled);
    } else {
      __syncthreads();
      math.template spill<1>(spilled);
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t r = threadIdx.x / Math::kColumns; r < Math::kRows / 2;
         r += kLayerThreads / Math::kColumns) {
      const uint32_t row = half * (Math::kRows / 2) + r;
      if (first_row + row >= rows || column >= product.columns) break;
      const float sum = spilled[r * Memory::kSpillStride + threadIdx.x % Math::kColumns];
      store_output(team, step.output, destinations[row] + column, sum * unscale, bias);
    }
  }
}

template <class Math>
void launch_tiles(const LayerLaunch& launch, const Step& step) {
  const Product& product = step.product;
  const size_t row_tiles =
      divide_up(size_t{launch.workspace.capacity} * product.positions, Math::kRows);
  const size_t column_tiles = divide_up(product.columns, Math::kColumns);
  LaunchConfig(row_tiles * product.phases.value * column_tiles, kLayerThreads,
               TileMemory<Math>::kBytes, launch.stream)
      .overlap(launch.overlap)
      .launch(tiled_product_kernel<Math>, launch.workspace, launch.layout, step, launch.phases,
              Divisor::of(column_tiles));
}

template <template <int, int> class Math, int Index = 0>
void launch_tiled_product(const LayerLaunch& launch, const Step& step, int block_tile) {
  if (block_tile == Index) {
    launch_tiles<Math<kBlockTiles[Index].rows, kBlockTiles[Index].columns>>(launch, step);
  } else if constexpr (Index + 1 < kBlockTileCount) {
    launch_tiled_product<Math, Index + 1>(launch, step, block_tile);
  }
}

}  // namespace csgan::cuda
