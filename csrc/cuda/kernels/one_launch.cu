// The whole decode in one launch. A block, or a cluster of blocks, owns one frame and interprets
// the program, with the steps and all activations in shared memory. One multiprocessor cannot
// stream a few megabytes of weights from L2 quickly enough for the lowest latency; a cluster
// shares that work, at the price of a slower barrier after each step.
#include "cuda/kernels.h"
#include "cuda/kernels/direct_product.cuh"
#include "cuda/kernels/frame_steps.cuh"
#include "cuda/kernels/launch.cuh"

namespace csgan::cuda {
namespace {

// Reading the host's flag crosses the bus, which takes about as long as a step.
constexpr uint32_t kStepsBetweenStopChecks = 256;

__device__ __forceinline__ void sync_team(const Team& team) {
  if (team.replicas > 1) {
    sync_cluster();
  } else {
    __syncthreads();
  }
}

__device__ __forceinline__ bool only_exports(const Step& step) {
  return step.kind == Kind::kSnapshot || step.kind == Kind::kKeep || step.kind == Kind::kEnd;
}

__device__ __forceinline__ void team_product(const Team& team, const Step& step,
                                             const Phase* phases, float* partials) {
#pragma unroll 1
  for (uint32_t tile = team.rank; tile < step.direct.tiles; tile += team.replicas) {
    if (tile != team.rank) __syncthreads();
    const TileNumber number = split_tile_number(step.product, step.direct.column_tiles, tile);
    block_direct_product<kAnyThreadTile>(team, step, phases[number.phase], number, 1, 0, partials,
                                         [] { return 1u; });
  }
}

// One thread asks the host, so that the whole team takes the same way out. The first barrier lets
// every block read the previous answer.
__device__ __forceinline__ bool team_must_stop(const Team& team, const FrameLayout& layout,
                                               const volatile int32_t* stop) {
  sync_team(team);
  if (team.thread == 0) team.store(layout.stop, *stop ? 1.0f : 0.0f);
  sync_team(team);
  return team.workspace[layout.stop] != 0;
}

__global__ void __launch_bounds__(kOneLaunchThreads, 1)
    one_launch_kernel(const OneLaunchProgram program, const Batch batch, const int32_t* stop) {
  const FrameLayout& layout = program.layout;
  Step* steps = reinterpret_cast<Step*>(shared_memory());
  Phase* phases = reinterpret_cast<Phase*>(steps + program.step_count);
  float* frame = reinterpret_cast<float*>(phases + program.phase_count);
  float* scratch = frame + layout.size;
  const uint32_t blocks = program.cluster_size;
  const uint32_t rank = blocks > 1 ? cluster_rank() : 0;
  const Team team{frame, rank * blockDim.x + threadIdx.x, blocks * blockDim.x, rank, blocks};
  const uint32_t index = blockIdx.x / blocks;

  block_copy(program.steps, program.step_count, steps);
  block_copy(program.phases, program.phase_count, phases);
  __syncthreads();

  uint64_t passes = 0;
  uint32_t steps_run = 0;
  // Every block of a cluster does the small steps for itself, which needs only its own barrier. The
  // blocks then drift apart, and have to meet again before one writes to another's memory. The
  // first step is a small one, so all are running by then.
  bool drifted = false;
  for (uint32_t next = 0; next < program.step_count;) {
    const Step& step = steps[next++];
    if (step.kind == Kind::kLoopEnd) {
      int32_t limit = batch.loop_limit;
      if (step.loop.unsettled != kNone && !batch.history) {
        if (frame[step.loop.unsettled] <= 0) limit = 0;
        sync_team(team);  // the next step may overwrite that value
      }
      if (repeats(step.loop, limit, passes)) next = step.loop.first_step;
      continue;
    }
    if (stop && ++steps_run % kStepsBetweenStopChecks == 0 && team_must_stop(team, layout, stop)) {
      return;
    }

    const bool alone = is_block_step(step);
    if (drifted && !alone) sync_cluster();
    drifted = alone && blocks > 1;
    const Team runners = alone ? block_team(frame) : team;
    if (step.kind == Kind::kProduct) {
      team_product(team, step, phases, scratch);
    } else if (team.rank == 0 || !only_exports(step)) {
      team_run_step(runners, step, layout, batch, index, scratch);
    }
    sync_team(runners);
  }
}

}  // namespace

const void* one_launch_function() { return reinterpret_cast<const void*>(one_launch_kernel); }

size_t one_launch_shared_bytes(const OneLaunchProgram& program) {
  return program.step_count * sizeof(Step) + program.phase_count * sizeof(Phase) +
         program.layout.size * sizeof(float) +
         partial_sum_bytes(program.threads, kThreadTileCount - 1);
}

bool one_launch_cluster_fits(const OneLaunchProgram& program) {
  LaunchConfig config(program.cluster_size, program.threads, one_launch_shared_bytes(program),
                      nullptr);
  config.cluster(program.cluster_size);
  int clusters = 0;
  return cudaOccupancyMaxActiveClusters(&clusters, one_launch_function(), config.get()) ==
             cudaSuccess &&
         clusters > 0;
}

void launch_whole_decode(const OneLaunchProgram& program, const Batch& batch, const int32_t* stop,
                         cudaStream_t stream) {
  LaunchConfig(size_t{batch.frames} * program.cluster_size, program.threads,
               one_launch_shared_bytes(program), stream)
      .cluster(program.cluster_size)
      .launch(one_launch_kernel, program, batch, stop);
}

}  // namespace csgan::cuda
