// Every step but the products, and the start and end of a frame. `team.workspace` is one frame.
// All of a block's threads call these together; `scratch` is as for block_sum.
#pragma once

#include "csgan.h"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/reduce.cuh"

namespace csgan::cuda {

template <class Record>
__device__ __forceinline__ void block_copy(const Record* from, uint32_t count, Record* to) {
  const uint32_t chunks = count * static_cast<uint32_t>(sizeof(Record) / sizeof(uint4));
  for (uint32_t i = threadIdx.x; i < chunks; i += blockDim.x) {
    reinterpret_cast<uint4*>(to)[i] = __ldg(reinterpret_cast<const uint4*>(from) + i);
  }
}

__device__ __forceinline__ FrameState& state_of(float* frame, const FrameLayout& layout) {
  return *reinterpret_cast<FrameState*>(frame + layout.state);
}

__device__ __forceinline__ void block_begin_frame(float* frame, const FrameLayout& layout,
                                                  const Batch& batch, size_t index,
                                                  float* scratch) {
  float invalid = 0;
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < layout.reading_count; i += blockDim.x) {
    const float reading = batch.readings.rounded(index * layout.reading_count + i);
    if (!(fabsf(reading) <= kMaxReading)) invalid = 1;
    frame[layout.readings + i] = reading;
  }
  invalid = block_sum(invalid, scratch);
  if (threadIdx.x == 0) {
    state_of(frame, layout) = {invalid > 0 ? CSGAN_FRAME_INVALID_INPUT : CSGAN_FRAME_OK, 0};
  }
}

// Returns whether this thread met a value that is not finite.
__device__ __forceinline__ bool block_export_image(const float* image, uint32_t size,
                                                   int32_t status, float* out) {
  bool broken = false;
  for (uint32_t i = threadIdx.x; i < size; i += blockDim.x) {
    broken |= !isfinite(image[i]);
    out[i] = status == CSGAN_FRAME_INVALID_INPUT ? NAN : image[i];
  }
  return broken;
}

__device__ __forceinline__ void block_end_frame(float* frame, const FrameLayout& layout,
                                                const Batch& batch, size_t index, float* scratch) {
  int32_t status = state_of(frame, layout).status;
  const bool broken = block_export_image(frame + layout.image, layout.pixel_count, status,
                                         batch.images + index * layout.pixel_count);
  const float broken_threads = block_sum(broken ? 1.0f : 0.0f, scratch);
  if (threadIdx.x != 0) return;
  const float residual = status == CSGAN_FRAME_INVALID_INPUT ? NAN : frame[layout.residual];
  if (status == CSGAN_FRAME_OK && (broken_threads > 0 || !isfinite(residual))) {
    status = CSGAN_FRAME_DIVERGED;
  }
  if (batch.residuals) batch.residuals[index] = residual;
  if (batch.statuses) batch.statuses[index] = status;
  if (batch.next_state) batch.next_state[index * layout.state_size] = status == CSGAN_FRAME_OK;
}

__device__ __forceinline__ float resample(const Elementwise& op, const float* src, uint32_t i) {
  const uint32_t channel = i % op.dst.channels;
  const uint32_t position = i / op.dst.channels;
  const size_t row_taps = size_t{position / op.dst.width} * op.taps.y;
  const size_t column_taps =
      static_cast<size_t>(op.dst.height) * op.taps.y + size_t{position % op.dst.width} * op.taps.x;
  float sum = 0;
#pragma unroll 1
  for (size_t y = row_taps; y < row_taps + op.taps.y; ++y) {
    const float* row = src + __ldg(op.table + y) * op.src.width * op.src.channels + channel;
    float row_sum = 0;
#pragma unroll 2
    for (size_t x = column_taps; x < column_taps + op.taps.x; ++x) {
      row_sum += __ldg(op.weight + x) * row[__ldg(op.table + x) * op.src.channels];
    }
    sum += __ldg(op.weight + y) * row_sum;
  }
  return sum;
}

// Neighbouring threads have neighbouring channels, so the weights are read in whole lines.
__device__ __forceinline__ float channelwise(const Elementwise& op, const float* src, uint32_t i) {
  const uint32_t channels = op.src.channels, src_size = op.src.height * op.src.width * channels;
  const float* weights = op.weight + size_t{i / channels} * src_size;
  float sum = 0;
#pragma unroll 8
  for (uint32_t from = i % channels; from < src_size; from += channels) {
    sum += __ldg(weights + from) * src[from];
  }
  return sum;
}

// What element i of dst is before its epilogue.
__device__ __forceinline__ float element_product(const Step& step, const float* frame, uint32_t i) {
  const Elementwise& op = step.elementwise;
  if (step.kind == Kind::kResample) return resample(op, frame + step.src, i);
  if (step.kind == Kind::kChannelwise) return channelwise(op, frame + step.src, i);
  if (step.kind == Kind::kGather) {
    const int32_t from = __ldg(op.table + i);
    return from < 0 ? 0.0f : frame[step.src + from];
  }
  if (step.src == kNone) return 0.0f;
  return frame[step.src + i] * (op.weight ? __ldg(op.weight + op.weight_period.remainder(i)) : 1);
}

__device__ __forceinline__ void adam(const Team& team, const Step& step, uint32_t i) {
  const Elementwise& op = step.elementwise;
  const float* at = team.workspace + i;
  const float gradient = at[step.src];
  const float first = op.beta[0] * at[op.aux[0]] + (1 - op.beta[0]) * gradient;
  const float second = op.beta[1] * at[op.aux[1]] + (1 - op.beta[1]) * gradient * gradient;
  // 1 - beta^t, without the cancellation.
  const float t = team.workspace[op.aux[2]];
  const float first_bias = -expm1f(t * op.log_beta[0]);
  const float second_bias = -expm1f(t * op.log_beta[1]);
  const float change = first / first_bias / (sqrtf(second / second_bias) + op.epsilon);
  team.store(op.aux[0] + i, first);
  team.store(op.aux[1] + i, second);
  team.store(step.output.dst + i, at[step.output.dst] - step.output.scale * change);
}

// Counts a pass, and says whether the loop goes on.
__device__ __forceinline__ bool repeats(const LoopEnd& loop, int32_t limit, uint64_t& passes) {
  const uint64_t one = uint64_t{1} << loop.first_bit;
  passes += one;
  if (static_cast<int32_t>(passes >> loop.first_bit) < min(loop.count, limit)) return true;
  passes &= one - 1;
  return false;
}

// One thread reads and writes each element, which is what lets dst be an input too.
__device__ __forceinline__ void team_elementwise(const Team& team, const Step& step) {
  const float* frame = team.workspace;
#pragma unroll 1
  for (uint32_t i = team.rank * blockDim.x + threadIdx.x; i < step.size;
       i += team.size * blockDim.x) {
    if (step.kind == Kind::kAdam) {
      adam(team, step, i);
    } else if (step.kind == Kind::kSelect) {
      if (frame[step.elementwise.aux[0]] < frame[step.elementwise.aux[1]]) {
        team.store(step.output.dst + i, frame[step.src + i]);
      }
    } else {
      store_output(team, step.output, i, element_product(step, frame, i), bias_of(step.output, i));
    }
  }
}

// kRecall, kKeep and kRemainders, which read or write the caller's arrays.
__device__ __forceinline__ void block_exchange(float* frame, const Step& step,
                                               const FrameLayout& layout, const Batch& batch,
                                               size_t index) {
  const size_t state = index * layout.state_size, part = state + 1 + step.elementwise.count;
  if (step.kind == Kind::kKeep && !batch.next_state) return;
  if (step.kind == Kind::kRecall && !(batch.previous_state && batch.previous_state[state] == 1)) {
    return;
  }
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < step.size; i += blockDim.x) {
    if (step.kind == Kind::kKeep) {
      batch.next_state[part + i] = frame[step.src + i];
    } else if (step.kind == Kind::kRecall) {
      frame[step.output.dst + i] = batch.previous_state[part + i];
    } else {
      frame[step.output.dst + i] =
          batch.readings.remainder(index * layout.reading_count, layout.reading_count, i);
    }
  }
}

// Any step but a product. For one that is_block_step, the team must be a single block.
__device__ __forceinline__ void team_run_step(const Team& team, const Step& step,
                                              const FrameLayout& layout, const Batch& batch,
                                              size_t index, float* scratch) {
  float* frame = team.workspace;
  FrameState& state = state_of(frame, layout);
  if (step.kind == Kind::kSumSquares) {
    const float* src = frame + step.src;
    float sum = 0;
    for (uint32_t i = threadIdx.x; i < step.size; i += blockDim.x) sum += src[i] * src[i];
    sum = block_sum(sum, scratch);
    if (threadIdx.x == 0) store_output(team, step.output, 0, sum, bias_of(step.output, 0));
  } else if (step.kind == Kind::kFlag) {
    if (threadIdx.x == 0 && state.status == CSGAN_FRAME_OK &&
        !(frame[step.src] <= frame[step.elementwise.aux[0]])) {
      state.status = step.elementwise.count;
    }
  } else if (step.kind > Kind::kSnapshot) {
    block_exchange(frame, step, layout, batch, index);
  } else if (step.kind != Kind::kSnapshot) {
    team_elementwise(team, step);
  } else if (batch.history) {
    block_export_image(frame + step.src, step.size, state.status,
                       batch.history + (index * layout.snapshots + state.snapshots) * step.size);
    __syncthreads();
    if (threadIdx.x == 0) ++state.snapshots;
  }
}

}  // namespace csgan::cuda
