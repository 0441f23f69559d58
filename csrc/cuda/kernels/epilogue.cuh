// Activations, their derivatives, and the epilogue that every product goes through.
#pragma once

#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/intrinsics.cuh"
#include "cuda/steps.h"

namespace csgan::cuda {

// Each one passes NaN on, so that a diverged frame is seen at the end.
__device__ __forceinline__ float activate(Activation activation, float alpha, float v) {
  switch (activation) {
    case Activation::kIdentity:
      return v;
    case Activation::kRelu:
      return v < 0 ? 0.0f : v;
    case Activation::kLeakyRelu:
      return v < 0 ? alpha * v : v;
    case Activation::kElu:
      return v < 0 ? alpha * expm1f(v) : v;
    case Activation::kSoftplus:
      return (fmaxf(alpha * v, 0.0f) + log1pf(expf(-fabsf(alpha * v)))) / alpha;
    case Activation::kTanh:
      return tanhf(v);
    case Activation::kSigmoid:
      return 1.0f / (1.0f + expf(-v));
    case Activation::kUnitClamp:
      return v < 0 ? 0.0f : v > 1 ? 1.0f : v;
    case Activation::kSqrt:
      return sqrtf(v);
  }
  return v;
}

// The derivative at the point where the activation gave `output`.
__device__ __forceinline__ float slope(Activation activation, float alpha, float output) {
  switch (activation) {
    case Activation::kIdentity:
      return 1.0f;
    case Activation::kRelu:
      return output > 0 ? 1.0f : 0.0f;
    case Activation::kLeakyRelu:
      return output > 0 ? 1.0f : alpha;
    case Activation::kElu:
      return output > 0 ? 1.0f : output + alpha;
    case Activation::kSoftplus:
      return -expm1f(-alpha * output);
    case Activation::kTanh:
      return 1.0f - output * output;
    case Activation::kSigmoid:
      return output * (1.0f - output);
    case Activation::kUnitClamp:
      return output > 0 && output < 1 ? 1.0f : 0.0f;
    case Activation::kSqrt:
      return 0.5f / output;
  }
  return 1.0f;
}

// The threads that share one step, and the workspace that they share it in. With `replicas` above
// one they are a cluster, each block with a copy of the workspace in its own shared memory: reads
// are local, and writes go to every copy.
struct Team {
  float* workspace;
  uint32_t thread;
  uint32_t threads;
  uint32_t rank = 0;  // of the block in its cluster
  uint32_t replicas = 1;

  __device__ __forceinline__ void store(uint32_t index, float value) const {
    store(index, Floats<1>{value});
  }
  template <int N>
  __device__ __forceinline__ void store(uint32_t index, const Floats<N>& values) const {
    if (replicas == 1) {
      *reinterpret_cast<Floats<N>*>(workspace + index) = values;
      return;
    }
    // Each block starts with its own copy, so that they do not all queue at the same one.
    for (uint32_t i = 0; i < replicas; ++i) {
#pragma unroll
      for (int k = 0; k < N; ++k) store_in_block(rank ^ i, workspace + index + k, values[k]);
    }
  }
};

__device__ __forceinline__ Team block_team(float* workspace) {
  return {workspace, threadIdx.x, blockDim.x};
}

template <int N>
__device__ __forceinline__ Floats<N> bias_of(const Output& output, uint32_t element) {
  return output.bias ? load_periodic<N>(output.bias, output.bias_period, element) : Floats<N>{};
}

// What the epilogue reads from the workspace. A kernel can ask for it before it has the product.
template <int N>
struct Operands {
  Floats<N> addend;
  Floats<N> gate;
  Floats<N> residual;
};

// `index` counts from the start of a buffer's first frame.
template <int N>
__device__ __forceinline__ Operands<N> load_operands(const Team& team, const Output& output,
                                                     uint32_t index, bool wanted = true) {
  const auto read = [&](int32_t buffer) {
    return wanted && buffer != kNone ? load<N>(team.workspace + (index + buffer)) : Floats<N>{};
  };
  return {read(output.addend), read(output.gate), read(output.residual)};
}

template <int N>
__device__ __forceinline__ void store_output(const Team& team, const Output& output, uint32_t index,
                                             const Floats<N>& product, const Floats<N>& bias,
                                             Operands<N> operands) {
  Floats<N> v;
#pragma unroll
  for (int k = 0; k < N; ++k) v[k] = output.scale * product[k] + bias[k] + operands.addend[k];
  if (output.gate == kNone && output.activation <= Activation::kLeakyRelu) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (output.activation == Activation::kRelu) v[k] = activate(Activation::kRelu, 0, v[k]);
      if (output.activation == Activation::kLeakyRelu) {
        v[k] = activate(Activation::kLeakyRelu, output.alpha, v[k]);
      }
    }
  } else {
    // The values take turns in one place, so that the long functions are compiled only once.
#pragma unroll 1
    for (int k = 0; k < N; ++k) {
      v[0] = output.gate == kNone ? activate(output.activation, output.alpha, v[0])
                                  : v[0] * slope(output.activation, output.alpha, operands.gate[0]);
      v.rotate();
      operands.gate.rotate();
    }
  }
#pragma unroll
  for (int k = 0; k < N; ++k) v[k] += operands.residual[k];
  team.store(output.dst + index, v);
}

}  // namespace csgan::cuda
