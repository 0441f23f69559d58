// The layers path's kernels for everything but tiled and tensor-core products. Grids are sized for
// a full workspace, and the blocks that a smaller call does not need return after their wait.
#include "cuda/kernels.h"
#include "cuda/kernels/direct_product.cuh"
#include "cuda/kernels/frame_steps.cuh"
#include "cuda/kernels/launch.cuh"

namespace csgan::cuda {
namespace {

constexpr size_t kBlockSumBytes = sizeof(float) * kLargeFrameThreads / kWarpSize;

__device__ __forceinline__ float* scratch() { return reinterpret_cast<float*>(shared_memory()); }

template <int N>
__global__ void __launch_bounds__(kLayerThreads, 4)
    elementwise_kernel(const Workspace workspace, const uint32_t frame_size, const Step step,
                       const Divisor blocks_per_frame) {
  admit_next_kernel();
  const uint32_t frame = blocks_per_frame.quotient(blockIdx.x);
  if (frame >= await_frames(workspace)) return;
  const Team team{workspace.frames + frame * frame_size,
                  blocks_per_frame.remainder(blockIdx.x) * blockDim.x + threadIdx.x,
                  blocks_per_frame.value * blockDim.x};
  team_elementwise<N>(team, step);
}

// A block takes its frame through several small steps, for the price of one launch.
__global__ void __launch_bounds__(kLargeFrameThreads)
    block_steps_kernel(const Workspace workspace, const FrameLayout layout, const Step* program,
                       const uint32_t count, const Batch new_batch) {
  admit_next_kernel();
  Step* steps = reinterpret_cast<Step*>(shared_memory());
  Batch* batch = reinterpret_cast<Batch*>(steps + count);
  block_copy(program, count, steps);
  if (new_batch.frames == 0) {
    if (blockIdx.x >= await_frames(workspace)) return;
    if (threadIdx.x == 0) *batch = workspace.call->batch;
  } else if (threadIdx.x == 0) {
    *batch = new_batch;
    if (blockIdx.x == 0) *workspace.call = {new_batch, new_batch.frames, kNone, 0};
  }
  __syncthreads();
  float* frame = workspace.frames + blockIdx.x * layout.size;
#pragma unroll 1
  for (uint32_t index = 0; index < count; ++index) {
    const Crew crew = steps[index].crew;
    if (crew.waits) __syncthreads();
    const Team team{frame, threadIdx.x - crew.first_thread, crew.threads};
    if (team.thread >= team.threads) continue;
    team_run_step(team, steps[index], layout, *batch, blockIdx.x,
                  reinterpret_cast<float*>(batch + 1));
  }
}

// A graph cannot leave a loop. Instead, once every frame has settled, the kernels of the remaining
// passes find no live frames.
__global__ void __launch_bounds__(kLayerThreads)
    loop_end_kernel(const Workspace workspace, const FrameLayout layout, const LoopEnd loop) {
  admit_next_kernel();
  await_previous_kernel();
  CallState& call = *workspace.call;
  const uint32_t frames = call.live_frames;
  float unsettled = 0;
  for (uint32_t index = threadIdx.x; index < frames; index += blockDim.x) {
    float* frame = workspace.frames + index * layout.size;
    const bool is_valid = state_of(frame, layout).status != CSGAN_FRAME_INVALID_INPUT;
    if (is_valid && !(frame[loop.unsettled] <= 0)) unsettled = 1;
  }
  unsettled = block_sum(unsettled, scratch());
  if (threadIdx.x != 0) return;
  if (frames > 0 && unsettled == 0 && !call.batch.history) {
    call.live_frames = 0;
    call.settled_loop = loop.first_bit;
  }
  if (!repeats(loop, call.batch.loop_limit, call.passes) && call.settled_loop == loop.first_bit) {
    call.live_frames = call.batch.frames;
    call.settled_loop = kNone;
  }
}

template <int Index>
__global__ void __launch_bounds__(kLayerThreads, 2)
    direct_product_kernel(const Workspace workspace, const uint32_t frame_size, const Step step,
                          const Phase* phases) {
  admit_next_kernel();
  const TileNumber number = split_tile_number(step.product, step.direct.column_tiles, blockIdx.x);
  const Phase phase = phases[number.phase];
  block_direct_product<Index>(block_team(workspace.frames), step, phase, number, workspace.capacity,
                              frame_size, scratch(), [&] { return await_frames(workspace); });
}

}  // namespace

void launch_loop_end(const LayerLaunch& launch, const LoopEnd& loop) {
  LaunchConfig(1, kLayerThreads, kBlockSumBytes, launch.stream)
      .overlap(launch.overlap)
      .launch(loop_end_kernel, launch.workspace, launch.layout, loop);
}

void launch_block_steps(const LayerLaunch& launch, const Step* device_steps, uint32_t count,
                        const Batch& batch) {
  const bool begins = batch.frames > 0;
  LaunchConfig(begins ? batch.frames : launch.workspace.capacity, block_step_threads(launch.layout),
               count * sizeof(Step) + sizeof(Batch) + kBlockSumBytes, launch.stream)
      .overlap(launch.overlap && !begins)
      .launch(block_steps_kernel, launch.workspace, launch.layout, device_steps, count, batch);
}

void launch_elementwise(const LayerLaunch& launch, const Step& step) {
  // A lone frame wants the most threads. A batch has enough, and fewer blocks cost less to start.
  const size_t turns = launch.workspace.capacity == 1 ? 1 : 2;
  const bool quads = has_whole_quads(step);
  const size_t blocks = divide_up(step.size, kLayerThreads * turns * (quads ? 4 : 1));
  LaunchConfig(blocks * launch.workspace.capacity, kLayerThreads, 0, launch.stream)
      .overlap(launch.overlap)
      .launch(quads ? elementwise_kernel<4> : elementwise_kernel<1>, launch.workspace,
              launch.layout.size, step, Divisor::of(blocks));
}

void launch_direct_product(const LayerLaunch& launch, const Step& step) {
  constexpr decltype(&direct_product_kernel<0>) kKernels[kThreadTileCount] = {
      direct_product_kernel<0>, direct_product_kernel<1>, direct_product_kernel<2>};
  const DirectLayout& layout = step.direct;
  LaunchConfig(layout.tiles, kLayerThreads, partial_sum_bytes(kLayerThreads, layout.thread_tile),
               launch.stream)
      .overlap(launch.overlap)
      .launch(kKernels[layout.thread_tile], launch.workspace, launch.layout.size, step,
              launch.phases);
}

}  // namespace csgan::cuda
