// x + P(y - Ax) on matrices as the caller has them. In both products the lanes of a warp run along
// the pixels, so every read of A and P is coalesced, and neither needs packing or alignment.
#include "cuda/kernels.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/reduce.cuh"

namespace csgan::cuda {
namespace {

// A thread sums `Frames` frames of `Width` readings or pixels, with `Unroll` rounds of loads in
// flight.
template <int Frames, int Width, int Unroll, int Threads>
struct StepShape {
  static constexpr int kFrames = Frames;
  static constexpr int kWidth = Width;
  static constexpr int kUnroll = Unroll;
  static constexpr int kThreads = Threads;
  static constexpr int kResident = 2;  // blocks on a multiprocessor, which bounds Unroll
  static constexpr int kWarps = Threads / kWarpSize;
  static constexpr int kWarpPixels = Width * kWarpSize;
};
using SingleFrames = StepShape<1, 2, 10, 512>;
using FrameGroups = StepShape<8, 4, 2, 256>;

// A block's frames. Those past the end repeat the last one, and are not stored.
struct Group {
  size_t first;
  uint32_t count;

  __device__ __forceinline__ size_t frame(uint32_t f) const { return first + min(f, count - 1); }
};

template <class S>
__device__ __forceinline__ Group group_of(const DataStep& step, size_t index) {
  const size_t frames = step.live_frames ? *step.live_frames : step.frames;
  const size_t first = index * S::kFrames;
  const size_t left = first < frames ? frames - first : 0;
  return {first, static_cast<uint32_t>(left < S::kFrames ? left : S::kFrames)};
}

// sums[f][w] += vectors[f][i] * lines[w][i * pitch], for i = first, first + stride... below end.
template <class S>
__device__ __forceinline__ void add_products(const float* const (&vectors)[S::kFrames],
                                             const float* const (&lines)[S::kWidth], size_t pitch,
                                             uint32_t first, uint32_t stride, uint32_t end,
                                             float (&sums)[S::kFrames][S::kWidth]) {
#pragma unroll 1
  for (; first < end; first += S::kUnroll * stride) {
    float entries[S::kUnroll][S::kWidth];
    float values[S::kUnroll][S::kFrames];
#pragma unroll
    for (int u = 0; u < S::kUnroll; ++u) {
      const uint32_t i = first + u * stride;
#pragma unroll
      for (int w = 0; w < S::kWidth; ++w) entries[u][w] = i < end ? __ldg(lines[w] + i * pitch) : 0;
#pragma unroll
      for (int f = 0; f < S::kFrames; ++f) values[u][f] = i < end ? vectors[f][i] : 0;
    }
#pragma unroll
    for (int u = 0; u < S::kUnroll; ++u) {
#pragma unroll
      for (int f = 0; f < S::kFrames; ++f) {
#pragma unroll
        for (int w = 0; w < S::kWidth; ++w) sums[f][w] += values[u][f] * entries[u][w];
      }
    }
  }
}

template <class S>
__device__ __forceinline__ void warp_misfit(const DataStep& step, const Group& group,
                                            uint32_t first_reading) {
  const uint32_t lane = threadIdx.x % kWarpSize;
  const float* images[S::kFrames];
  const float* rows[S::kWidth];
#pragma unroll
  for (int f = 0; f < S::kFrames; ++f) images[f] = step.x + group.frame(f) * step.image_stride;
#pragma unroll
  for (int w = 0; w < S::kWidth; ++w) {
    rows[w] = step.matrix + size_t{min(first_reading + w, step.readings - 1)} * step.pixels;
  }
  // Each lane stores one of the results.
  const uint32_t reading = first_reading + lane % S::kWidth;
  const bool stores = lane / S::kWidth < group.count && reading < step.readings;
  const size_t index = group.frame(lane / S::kWidth) * step.reading_stride + reading;
  const float measured = stores ? step.y[index] : 0.0f;

  float sums[S::kFrames][S::kWidth] = {};
  add_products<S>(images, rows, 1, lane, kWarpSize, step.pixels, sums);
  float mine = 0;
#pragma unroll
  for (uint32_t i = 0; i < S::kFrames * S::kWidth; ++i) {
    const float total = warp_sum(sums[i / S::kWidth][i % S::kWidth]);
    if (lane == i) mine = total;
  }
  if (stores) step.misfit[index] = measured - mine;
}

// Sums the correction to pixels `pixel`, `pixel + 32`... over every `stride`-th reading.
template <class S>
__device__ __forceinline__ void sum_correction(const DataStep& step, const Group& group,
                                               uint32_t pixel, uint32_t first_reading,
                                               uint32_t stride,
                                               float (&sums)[S::kFrames][S::kWidth]) {
  const float* misfits[S::kFrames];
  const float* columns[S::kWidth];
#pragma unroll
  for (int f = 0; f < S::kFrames; ++f) {
    misfits[f] = step.misfit + group.frame(f) * step.reading_stride;
  }
#pragma unroll
  for (int w = 0; w < S::kWidth; ++w) {
    columns[w] = step.gain + min(pixel + w * kWarpSize, step.pixels - 1);
  }
  add_products<S>(misfits, columns, step.pixels, first_reading, stride, step.readings, sums);
}

__device__ __forceinline__ void store_pixel(const DataStep& step, const Group& group, uint32_t f,
                                            uint32_t pixel, float correction) {
  if (f >= group.count || pixel >= step.pixels) return;
  const size_t index = (group.first + f) * step.image_stride + pixel;
  step.out[index] = step.x[index] + step.scale * correction;
}

template <class S>
__global__ void __launch_bounds__(S::kThreads, S::kResident)
    fused_data_step_kernel(const DataStep step) {
  admit_next_kernel();
  await_previous_kernel();
  const Group group = group_of<S>(step, blockIdx.x);
  if (group.count == 0) return;
  const uint32_t warp = threadIdx.x / kWarpSize;
  for (uint32_t first = warp * S::kWidth; first < step.readings; first += S::kWarps * S::kWidth) {
    warp_misfit<S>(step, group, first);
  }
  __syncthreads();
  for (uint32_t pixel = warp * S::kWarpPixels + threadIdx.x % kWarpSize; pixel < step.pixels;
       pixel += S::kWarps * S::kWarpPixels) {
    float sums[S::kFrames][S::kWidth] = {};
    sum_correction<S>(step, group, pixel, 0, 1, sums);
#pragma unroll
    for (int i = 0; i < S::kFrames * S::kWidth; ++i) {
      const int f = i / S::kWidth, w = i % S::kWidth;
      store_pixel(step, group, f, pixel + w * kWarpSize, sums[f][w]);
    }
  }
}

// In the split kernels the group varies fastest, so blocks that run together share rows of A in L2.
// A block of this one has four warps, which spreads even a few hundred readings widely.
constexpr int kMisfitWarps = 4;

template <class S>
__global__ void __launch_bounds__(kMisfitWarps* kWarpSize, 4)
    misfit_kernel(const DataStep step, const uint32_t groups) {
  const uint32_t first = (blockIdx.x / groups * kMisfitWarps + threadIdx.x / kWarpSize) * S::kWidth;
  if (first < step.readings) warp_misfit<S>(step, group_of<S>(step, blockIdx.x % groups), first);
}

// The warps share the readings, and meet in shared memory.
template <class S>
__global__ void __launch_bounds__(S::kThreads, S::kResident)
    correction_kernel(const DataStep step, const uint32_t groups) {
  constexpr uint32_t kOutputs = S::kFrames * S::kWarpPixels;
  const Group group = group_of<S>(step, blockIdx.x % groups);
  const uint32_t first_pixel = blockIdx.x / groups * S::kWarpPixels;
  const uint32_t warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  float sums[S::kFrames][S::kWidth] = {};
  sum_correction<S>(step, group, first_pixel + lane, warp, S::kWarps, sums);
  float* partials = reinterpret_cast<float*>(shared_memory());
#pragma unroll
  for (int i = 0; i < S::kFrames * S::kWidth; ++i) {
    partials[warp * kOutputs + i * kWarpSize + lane] = sums[i / S::kWidth][i % S::kWidth];
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < kOutputs; i += S::kThreads) {
    float sum = 0;
#pragma unroll
    for (int slice = 0; slice < S::kWarps; ++slice) sum += partials[slice * kOutputs + i];
    store_pixel(step, group, i / S::kWarpPixels, first_pixel + i % S::kWarpPixels, sum);
  }
}

template <class S>
void launch_fused(const DataStep& step, cudaStream_t stream, bool overlap) {
  LaunchConfig(divide_up(step.frames, S::kFrames), S::kThreads, 0, stream)
      .overlap(overlap)
      .launch(fused_data_step_kernel<S>, step);
}

template <class S>
void launch_split(const DataStep& step, cudaStream_t stream) {
  const size_t groups = divide_up(step.frames, S::kFrames);
  LaunchConfig(groups * divide_up(step.readings, kMisfitWarps * S::kWidth),
               kMisfitWarps * kWarpSize, 0, stream)
      .launch(misfit_kernel<S>, step, static_cast<uint32_t>(groups));
  LaunchConfig(groups * divide_up(step.pixels, S::kWarpPixels), S::kThreads,
               sizeof(float) * S::kThreads * S::kFrames * S::kWidth, stream)
      .launch(correction_kernel<S>, step, static_cast<uint32_t>(groups));
}

}  // namespace

void launch_fused_data_step(const DataStep& step, int multiprocessors, cudaStream_t stream,
                            bool overlap) {
  // Groups read the matrices less often, which pays once they keep half the GPU busy.
  if (2 * step.frames > size_t{FrameGroups::kFrames} * multiprocessors) {
    launch_fused<FrameGroups>(step, stream, overlap);
  } else {
    launch_fused<SingleFrames>(step, stream, overlap);
  }
}

void launch_split_data_step(const DataStep& step, cudaStream_t stream) {
  if (step.frames > 2) {
    launch_split<FrameGroups>(step, stream);
  } else {
    launch_split<SingleFrames>(step, stream);
  }
}

}  // namespace csgan::cuda
