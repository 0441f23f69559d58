// The layers path's kernels for everything but tiled products. Grids are sized for a full
// workspace, and the blocks that a smaller call does not need return at once.
#include "cuda/kernels.h"
#include "cuda/kernels/direct_product.cuh"
#include "cuda/kernels/frame_steps.cuh"
#include "cuda/kernels/launch.cuh"

namespace csgan::cuda {
namespace {

constexpr size_t kBlockSumBytes = sizeof(float) * kLayerThreads / kWarpSize;

__device__ __forceinline__ float* scratch() { return reinterpret_cast<float*>(shared_memory()); }

__global__ void __launch_bounds__(kLayerThreads)
    begin_kernel(const Workspace workspace, const FrameLayout layout, const Batch batch) {
  if (blockIdx.x == 0 && threadIdx.x == 0) *workspace.call = {batch, batch.frames, kNone, 0};
  block_begin_frame(workspace.frames + blockIdx.x * layout.size, layout, batch, blockIdx.x,
                    scratch());
}

__global__ void __launch_bounds__(kLayerThreads)
    end_kernel(const Workspace workspace, const FrameLayout layout, const Batch batch) {
  block_end_frame(workspace.frames + blockIdx.x * layout.size, layout, batch, blockIdx.x,
                  scratch());
}

__global__ void __launch_bounds__(kLayerThreads, 4)
    elementwise_kernel(const Workspace workspace, const uint32_t frame_size, const Step step,
                       const Divisor blocks_per_frame) {
  await_previous_kernel();
  const uint32_t frame = blocks_per_frame.quotient(blockIdx.x);
  if (frame >= live_frames(workspace)) return;
  const Team team{workspace.frames + frame * frame_size, blocks_per_frame.remainder(blockIdx.x),
                  blocks_per_frame.value, 1};
  team_elementwise(team, step);
}

// A block takes its frame through several small steps, for the price of one launch.
__global__ void __launch_bounds__(kLayerThreads, 2)
    block_steps_kernel(const Workspace workspace, const FrameLayout layout, const Step* program,
                       const uint32_t count) {
  Step* steps = reinterpret_cast<Step*>(shared_memory());
  block_copy(program, count, steps);
  await_previous_kernel();
  if (blockIdx.x >= live_frames(workspace)) return;
  const Team team{workspace.frames + blockIdx.x * layout.size, 0, 1, 1};
#pragma unroll 1
  for (uint32_t index = 0; index < count; ++index) {
    __syncthreads();
    team_run_step(team, steps[index], layout, workspace.call->batch, blockIdx.x,
                  reinterpret_cast<float*>(steps + count));
  }
}

// A graph cannot leave a loop. Instead, once every frame has settled, the kernels of the remaining
// passes find no live frames.
__global__ void __launch_bounds__(kLayerThreads)
    loop_end_kernel(const Workspace workspace, const FrameLayout layout, const LoopEnd loop) {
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
  const Phase phase = phases[phase_of_tile(step, blockIdx.x)];
  await_previous_kernel();
  block_direct_product<Index>({workspace.frames, 0, 1, 1}, step, phase, blockIdx.x,
                              live_frames(workspace), frame_size, scratch());
}

}  // namespace

void launch_begin(const LayerLaunch& launch, const Batch& batch) {
  LaunchConfig(batch.frames, kLayerThreads, kBlockSumBytes, launch.stream)
      .launch(begin_kernel, launch.workspace, launch.layout, batch);
}

void launch_end(const LayerLaunch& launch, const Batch& batch) {
  LaunchConfig(batch.frames, kLayerThreads, kBlockSumBytes, launch.stream)
      .launch(end_kernel, launch.workspace, launch.layout, batch);
}

void launch_loop_end(const LayerLaunch& launch, const LoopEnd& loop) {
  LaunchConfig(1, kLayerThreads, kBlockSumBytes, launch.stream)
      .overlap(launch.overlap)
      .launch(loop_end_kernel, launch.workspace, launch.layout, loop);
}

void launch_block_steps(const LayerLaunch& launch, const Step* device_steps, uint32_t count) {
  LaunchConfig(launch.workspace.capacity, kLayerThreads, count * sizeof(Step) + kBlockSumBytes,
               launch.stream)
      .overlap(launch.overlap)
      .launch(block_steps_kernel, launch.workspace, launch.layout, device_steps, count);
}

void launch_elementwise(const LayerLaunch& launch, const Step& step) {
  // A lone frame wants the most threads. A batch has enough, and fewer blocks cost less to start.
  const size_t elements = kLayerThreads * (launch.workspace.capacity == 1 ? 1 : 4);
  const size_t blocks = divide_up(step.size, elements);
  LaunchConfig(blocks * launch.workspace.capacity, kLayerThreads, 0, launch.stream)
      .overlap(launch.overlap)
      .launch(elementwise_kernel, launch.workspace, launch.layout.size, step, Divisor::of(blocks));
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
