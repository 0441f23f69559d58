// The product for batches, without tensor cores: an implicit GEMM, in which a block computes one
// BlockTile.
//
// The depth passes through shared memory in stages of four quads for each row and each column.
// There are two stages, and the next one's global loads are in flight, in registers, while the
// current one is multiplied.
#include <algorithm>

#include "cuda/kernels.h"
#include "cuda/kernels/implicit_rows.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/spilled_sums.cuh"

namespace csgan::cuda {
namespace {

constexpr int kStageQuads = 4;

// Where a quad of a row or column sits in a stage. Eight threads touch all 32 banks once whether
// they take one quad of eight lines or all four quads of two.
__device__ __forceinline__ uint32_t slot(uint32_t line, uint32_t quad) {
  return line * kStageQuads + (quad ^ ((line >> 1) & 3));
}

// One thread's share of a stage, on its way from global to shared memory.
template <int Rows, int Columns>
class StageLoader {
 public:
  __device__ __forceinline__ StageLoader(const Step& step, const Phase& phase, uint32_t first_row,
                                         uint32_t rows, uint32_t first_column, uint32_t frame_size)
      : weights_(step.product.weights[kPlainPacking] + phase.first_chunk[kPlainPacking] +
                 min(first_column + threadIdx.x % Columns, step.product.columns - 1)) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      origins_[r] = row_origin(step, phase, first_row + row(r), rows, frame_size);
    }
  }

  __device__ __forceinline__ void fetch(const float* workspace, const Product& product,
                                        const Phase& phase, uint32_t stage) {
    load_quads(workspace, product, phase, origins_, row_quad(stage), quads_);
#pragma unroll
    for (int w = 0; w < kWeights; ++w) {
      const uint32_t quad = stage * kStageQuads + weight_quad(w);
      chunks_[w] = weight_quad(w) < kStageQuads && quad < phase.quads()
                       ? __ldg(weights_ + size_t{quad} * product.columns)
                       : uint4{0, 0, 0, 0};
    }
  }

  __device__ __forceinline__ void put(const Phase& phase, uint32_t stage, Quad* a, Quad* b) {
    clear_past_depth(phase, row_quad(stage), quads_);
#pragma unroll
    for (int r = 0; r < kRows; ++r) a[slot(row(r), row_quad(0))] = quads_[r];
#pragma unroll
    for (int w = 0; w < kWeights; ++w) {
      if (weight_quad(w) < kStageQuads) {
        b[slot(threadIdx.x % Columns, weight_quad(w))] = as_quad(chunks_[w]);
      }
    }
  }

 private:
  static constexpr int kRows = Rows * kStageQuads / kLayerThreads;
  static constexpr int kWeights = divide_up(Columns * kStageQuads, kLayerThreads);

  static __device__ __forceinline__ uint32_t row(int r) {
    return (threadIdx.x + r * kLayerThreads) / kStageQuads;
  }
  static __device__ __forceinline__ uint32_t row_quad(uint32_t stage) {
    return stage * kStageQuads + threadIdx.x % kStageQuads;
  }
  static __device__ __forceinline__ uint32_t weight_quad(int w) {
    return (threadIdx.x + w * kLayerThreads) / Columns;
  }

  const uint4* weights_;
  Place origins_[kRows];
  Quad quads_[kRows];
  uint4 chunks_[kWeights];
};

// A thread sums 4x4 to 8x8 outputs, whose rows and columns interleave with those of the others.
template <int Rows, int Columns>
class ThreadSums {
  static constexpr int kThreadsAcross = Columns >= 64 ? 16 : Columns / 4;
  static constexpr int kThreadsDown = kLayerThreads / kThreadsAcross;
  static constexpr int kMyRows = Rows / kThreadsDown;
  static constexpr int kMyColumns = Columns / kThreadsAcross;

 public:
  static constexpr int kSpillStride = Columns + kThreadsAcross;

  __device__ __forceinline__ void multiply(const Quad* a, const Quad* b) {
#pragma unroll
    for (int quad = 0; quad < kStageQuads; ++quad) {
      Quad weights[kMyColumns];
#pragma unroll
      for (int c = 0; c < kMyColumns; ++c) weights[c] = b[slot(column(c), quad)];
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) {
        const Quad values = a[slot(row(0), quad) + r * kThreadsDown * kStageQuads];
#pragma unroll
        for (int c = 0; c < kMyColumns; ++c) sums_[r][c] = add_dot(sums_[r][c], values, weights[c]);
      }
    }
  }

  // Writes out the sums for one half of the rows.
  template <int Half>
  __device__ __forceinline__ void spill(float* tile) const {
#pragma unroll
    for (int r = 0; r < kMyRows / 2; ++r) {
#pragma unroll
      for (int c = 0; c < kMyColumns; ++c) {
        tile[row(r) * kSpillStride + column(c)] = sums_[Half * kMyRows / 2 + r][c];
      }
    }
  }

 private:
  static __device__ __forceinline__ uint32_t row(int r) {
    return threadIdx.x / kThreadsAcross + r * kThreadsDown;
  }
  static __device__ __forceinline__ uint32_t column(int c) {
    return threadIdx.x % kThreadsAcross + c * kThreadsAcross;
  }

  float sums_[kMyRows][kMyColumns] = {};
};

// Shared memory holds each row's destination, and then the stages or, after them, half the sums.
template <int Rows, int Columns>
struct TileMemory {
  static constexpr int kStage = (Rows + Columns) * kStageQuads;
  static constexpr int kSpillStride = ThreadSums<Rows, Columns>::kSpillStride;
  static constexpr size_t kBytes =
      Rows * sizeof(uint32_t) +
      std::max(2 * kStage * sizeof(Quad), Rows / 2 * kSpillStride * sizeof(float));
  static_assert(kBytes <= kDefaultSharedBytes);
};

template <int Rows, int Columns>
__global__ void __launch_bounds__(kLayerThreads, Rows* Columns > 128 * 64 ? 1 : 2)
    tiled_product_kernel(const Workspace workspace, const uint32_t frame_size, const Step step,
                         const Phase* phases, const Divisor column_tiles) {
  using Memory = TileMemory<Rows, Columns>;
  admit_next_kernel();
  const Product& product = step.product;
  const TileNumber number = split_tile_number(product, column_tiles, blockIdx.x);
  const Phase phase = phases[number.phase];
  const uint32_t first_row = number.row * Rows, first_column = number.column * Columns;
  const uint32_t rows = await_frames(workspace) * phase.positions.value;
  if (first_row >= rows) return;

  uint32_t* destinations = reinterpret_cast<uint32_t*>(shared_memory());
  Quad* stages = reinterpret_cast<Quad*>(destinations + Rows);
  if (threadIdx.x < Rows) {
    destinations[threadIdx.x] =
        row_destination(product, phase, first_row + threadIdx.x, frame_size);
  }

  ThreadSums<Rows, Columns> sums;
  StageLoader<Rows, Columns> loader(step, phase, first_row, rows, first_column, frame_size);
  const uint32_t stage_count = (phase.quads() + kStageQuads - 1) / kStageQuads;
#pragma unroll 1
  for (uint32_t stage = 0; stage <= stage_count; ++stage) {
    Quad* next = stages + stage % 2 * Memory::kStage;
    const Quad* current = stages + (stage + 1) % 2 * Memory::kStage;
    if (stage < stage_count) loader.fetch(workspace.frames, product, phase, stage);
    if (stage > 0) sums.multiply(current, current + Rows * kStageQuads);
    if (stage < stage_count) loader.put(phase, stage, next, next + Rows * kStageQuads);
    __syncthreads();
  }

  float* spilled = reinterpret_cast<float*>(stages);
#pragma unroll 1
  for (uint32_t row = 0; row < Rows; row += Rows / 2) {
    if (row == 0) {
      sums.template spill<0>(spilled);
    } else {
      __syncthreads();
      sums.template spill<1>(spilled);
    }
    __syncthreads();
    const uint32_t count = max(0, min(int(rows - first_row - row), Rows / 2));
    block_store_sums<Columns, Memory::kSpillStride>(
        workspace.frames, step, {spilled, destinations + row, count, first_column, 1, 0, 1.0f});
  }
}

template <int Index = 0>
void launch_block_tiles(const LayerLaunch& launch, const Step& step, int block_tile) {
  constexpr BlockTile kTile = kBlockTiles[Index];
  if constexpr (Index + 1 < kBlockTileCount) {
    if (block_tile != Index) return launch_block_tiles<Index + 1>(launch, step, block_tile);
  }
  const Product& product = step.product;
  LaunchConfig(count_tiles(product, launch.workspace.capacity, kTile.rows, kTile.columns),
               kLayerThreads, TileMemory<kTile.rows, kTile.columns>::kBytes, launch.stream)
      .overlap(launch.overlap)
      .launch(tiled_product_kernel<kTile.rows, kTile.columns>, launch.workspace, launch.layout.size,
              step, launch.phases, Divisor::of(divide_up(product.columns, kTile.columns)));
}

}  // namespace

void launch_tiled_product(const LayerLaunch& launch, const Step& step, int block_tile) {
  launch_block_tiles(launch, step, block_tile);
}

}  // namespace csgan::cuda
