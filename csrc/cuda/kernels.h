// The host's side of each kernel. Every launch only enqueues, and throws if CUDA refuses it.
#pragma once

#include <cuda_runtime.h>

#include "cuda/steps.h"

namespace csgan::cuda {

// Threads in a block of the layers path.
constexpr int kLayerThreads = 256;
// Threads in a block of the one-launch kernel: the most that leaves each of them 128 registers.
constexpr int kOneLaunchThreads = 512;

// Shared memory for the partial sums of the direct product.
constexpr size_t partial_sum_bytes(int threads, int tile_index) {
  return sizeof(float) * threads * thread_tile(tile_index).rows * thread_tile(tile_index).columns;
}

inline size_t count_tiles(const Product& product, size_t frames, size_t rows, size_t columns) {
  return divide_up(frames * product.positions, rows) * product.phases.value *
         divide_up(product.columns, columns);
}

// ---- The whole decode in one launch.

struct OneLaunchProgram {
  const Step* steps;
  const Phase* phases;
  uint32_t step_count;
  uint32_t phase_count;
  FrameLayout layout;
  uint32_t cluster_size;  // blocks for each frame; a power of two
  uint32_t threads;
};

// For attribute and occupancy queries.
const void* one_launch_function();
size_t one_launch_shared_bytes(const OneLaunchProgram& program);
bool one_launch_cluster_fits(const OneLaunchProgram& program);
// `stop`, if not null, is pinned host memory: the kernel gives up soon after it becomes non-zero.
void launch_whole_decode(const OneLaunchProgram& program, const Batch& batch, const int32_t* stop,
                         cudaStream_t stream);

// ---- A kernel for each step.

constexpr uint32_t kMaxBlockSteps = 64;
constexpr int kLargeFrameThreads = 1024;

// A block that has a large frame to itself needs more threads to keep its loads in flight.
inline int block_step_threads(const FrameLayout& layout) {
  return layout.pixel_count < 8192 ? kLayerThreads : kLargeFrameThreads;
}

struct LayerLaunch {
  Workspace workspace;
  FrameLayout layout;
  const Phase* phases;
  cudaStream_t stream;
  bool overlap;      // whether a kernel may start while the ones before it run
  bool has_history;  // without one, a lone kSnapshot is not launched
};

// The rows and columns of dst that one block of the tiled product computes.
struct BlockTile {
  int rows;
  int columns;
};
constexpr int kBlockTileCount = 5;
constexpr BlockTile kBlockTiles[kBlockTileCount] = {
    {256, 16}, {128, 32}, {64, 64}, {128, 64}, {128, 128}};

// The rows and columns of dst that one warp of the tensor-core product computes. `warps` is the
// most that its registers and shared memory allow in a block.
struct WarpTile {
  int rows;
  int columns;
  int warps;
};
constexpr int kWarpTileCount = 7;
constexpr WarpTile kWarpTiles[kWarpTileCount] = {
    {16, 16, 16}, {32, 8, 16}, {32, 16, 8}, {32, 24, 8}, {32, 32, 8}, {32, 48, 4}, {32, 64, 4}};

void launch_loop_end(const LayerLaunch& launch, const LoopEnd& loop);
// Up to kMaxBlockSteps consecutive steps, each of which is_block_step. The run that starts with
// kBegin is given the `batch`, and leaves it in the workspace for the others.
void launch_block_steps(const LayerLaunch& launch, const Step* device_steps, uint32_t count,
                        const Batch& batch = {});
// Any other step but a product.
void launch_elementwise(const LayerLaunch& launch, const Step& step);
void launch_direct_product(const LayerLaunch& launch, const Step& step);
void launch_tiled_product(const LayerLaunch& launch, const Step& step, int block_tile);
// `packing` is kSplitPacking or kHalfPacking. 2^slice_bits warps share the depth of each tile.
void launch_tensor_product(const LayerLaunch& launch, const Step& step, Packing packing,
                           int warp_tile, int slice_bits);

// ---- out = x + scale * gain' (y - matrix x), on row-major arrays of any alignment.

struct DataStep {
  const float* matrix;  // this and gain are (readings, pixels)
  const float* gain;
  const float* x;
  const float* y;
  float* out;
  float* misfit;
  size_t image_stride;  // floats between the frames of x and of out
  size_t reading_stride;
  size_t frames;
  const uint32_t* live_frames;  // if not null, `frames` is only the limit of this
  uint32_t readings;
  uint32_t pixels;
  float scale;
};

// Beyond this many entries (1 MB), one block reads the matrices more slowly than a second launch
// brings in the rest of the GPU.
constexpr size_t kMaxFusedMatrix = size_t{1} << 18;

// One launch, in which a block takes its frames through both products.
void launch_fused_data_step(const DataStep& step, int multiprocessors, cudaStream_t stream,
                            bool overlap);
// A launch for each product, with each spread over the whole GPU.
void launch_split_data_step(const DataStep& step, cudaStream_t stream);

}  // namespace csgan::cuda
