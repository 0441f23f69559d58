// Every step but the products. `team.workspace` is one frame.
// All of a team's or a block's threads call these together; `scratch` is as for block_sum.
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
  if (threadIdx.x < 4) frame[layout.zeros + threadIdx.x] = 0;
  invalid = block_sum(invalid, scratch);
  if (threadIdx.x == 0) {
    state_of(frame, layout) = {invalid > 0 ? CSGAN_FRAME_INVALID_INPUT : CSGAN_FRAME_OK, 0};
  }
}

// Returns whether this thread met a value that is not finite.
__device__ __forceinline__ bool block_export_image(const float* image, uint32_t size,
                                                   int32_t status, float* out) {
  constexpr uint32_t kInFlight = 8;
  bool broken = false;
#pragma unroll 1
  for (uint32_t first = threadIdx.x; first < size; first += kInFlight * blockDim.x) {
    float pixels[kInFlight];
#pragma unroll
    for (uint32_t k = 0, i = first; k < kInFlight; ++k, i += blockDim.x) {
      pixels[k] = i < size ? image[i] : 0;
    }
#pragma unroll
    for (uint32_t k = 0, i = first; k < kInFlight; ++k, i += blockDim.x) {
      broken |= !isfinite(pixels[k]);
      if (i < size) out[i] = status == CSGAN_FRAME_INVALID_INPUT ? NAN : pixels[k];
    }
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

template <int N>
__device__ __forceinline__ Floats<N> resample(const Elementwise& op, const float* src, uint32_t i) {
  const uint32_t position = op.dst_channels.quotient(i);
  const size_t row_taps = size_t{op.dst_width.quotient(position)} * op.taps.y;
  const size_t column_taps =
      size_t{op.dst_height} * op.taps.y + size_t{op.dst_width.remainder(position)} * op.taps.x;
  src += op.dst_channels.remainder(i);
  Floats<N> sum{};
#pragma unroll 1
  for (size_t y = row_taps; y < row_taps + op.taps.y; ++y) {
    const float* row = src + __ldg(op.table + y) * op.src.width * op.src.channels;
    Floats<N> row_sum{};
#pragma unroll 2
    for (size_t x = column_taps; x < column_taps + op.taps.x; ++x) {
      row_sum.add(load<N>(row + __ldg(op.table + x) * op.src.channels), __ldg(op.weight + x));
    }
    sum.add(row_sum, __ldg(op.weight + y));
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

// What the N elements of dst from i on are before their epilogue. See has_whole_quads.
template <int N>
__device__ __forceinline__ Floats<N> element_product(const Step& step, const float* frame,
                                                     uint32_t i) {
  const Elementwise& op = step.elementwise;
  if (step.kind == Kind::kResample) return resample<N>(op, frame + step.src, i);
  if constexpr (N == 1) {
    if (step.kind == Kind::kChannelwise) return {channelwise(op, frame + step.src, i)};
    if (step.kind == Kind::kGather) {
      const int32_t from = __ldg(op.table + i);
      return {from < 0 ? 0.0f : frame[step.src + from]};
    }
  }
  if (step.src == kNone) return {};
  Floats<N> values = load<N>(frame + step.src + i);
  if (!op.weight) return values;
  const Floats<N> weights = load_periodic<N>(op.weight, op.weight_period, i);
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] *= weights[k];
  return values;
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
template <int N>
__device__ __forceinline__ void team_elementwise(const Team& team, const Step& step) {
  const float* frame = team.workspace;
#pragma unroll 1
  for (uint32_t i = N * team.thread; i < step.size; i += N * team.threads) {
    if (N == 1 && step.kind == Kind::kAdam) {
      adam(team, step, i);
    } else if (N == 1 && step.kind == Kind::kSelect) {
      if (frame[step.elementwise.aux[0]] < frame[step.elementwise.aux[1]]) {
        team.store(step.output.dst + i, frame[step.src + i]);
      }
    } else {
      const Operands<N> operands = load_operands<N>(team, step.output, i);
      const Floats<N> bias = bias_of<N>(step.output, i);
      store_output(team, step.output, i, element_product<N>(step, frame, i), bias, operands);
    }
  }
}

// kRecall, kKeep and kRemainders, which read or write the caller's arrays.
__device__ __forceinline__ void team_exchange(const Team& team, const Step& step,
                                              const FrameLayout& layout, const Batch& batch,
                                              size_t index) {
  const size_t state = index * layout.state_size, part = state + 1 + step.elementwise.count;
  if (step.kind == Kind::kKeep && !batch.next_state) return;
  if (step.kind == Kind::kRecall && !(batch.previous_state && batch.previous_state[state] == 1)) {
    return;
  }
  float* frame = team.workspace;
#pragma unroll 1
  for (uint32_t i = team.thread; i < step.size; i += team.threads) {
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

// Any step but a product. For one that is_block_step, the team is a block or its Crew.
__device__ __forceinline__ void team_run_step(const Team& team, const Step& step,
                                              const FrameLayout& layout, const Batch& batch,
                                              size_t index, float* scratch) {
  float* frame = team.workspace;
  FrameState& state = state_of(frame, layout);
  if (step.kind == Kind::kSumSquares) {
    const float* src = frame + step.src;
    float sum = 0;
#pragma unroll 4
    for (uint32_t i = team.thread; i < step.size; i += team.threads) sum += src[i] * src[i];
    sum = team.threads == kWarpSize ? warp_sum(sum) : block_sum(sum, scratch);
    if (team.thread != 0) return;
    store_output(team, step.output, 0, {sum}, bias_of<1>(step.output, 0),
                 load_operands<1>(team, step.output, 0));
  } else if (step.kind == Kind::kFlag) {
    if (team.thread == 0 && state.status == CSGAN_FRAME_OK &&
        !(frame[step.src] <= frame[step.elementwise.aux[0]])) {
      state.status = step.elementwise.count;
    }
  } else if (step.kind == Kind::kBegin) {
    block_begin_frame(frame, layout, batch, index, scratch);
  } else if (step.kind == Kind::kEnd) {
    block_end_frame(frame, layout, batch, index, scratch);
  } else if (step.kind > Kind::kSnapshot) {
    team_exchange(team, step, layout, batch, index);
  } else if (step.kind != Kind::kSnapshot) {
    team_elementwise<1>(team, step);
  } else if (batch.history) {
    block_export_image(frame + step.src, step.size, state.status,
                       batch.history + (index * layout.snapshots + state.snapshots) * step.size);
    __syncthreads();
    if (threadIdx.x == 0) ++state.snapshots;
  }
}

}  // namespace csgan::cuda
