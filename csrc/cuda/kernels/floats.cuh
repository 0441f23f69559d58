// A few consecutive floats, which move in one aligned access.
#pragma once

#include "cuda/steps.h"

namespace csgan::cuda {

template <int N>
struct alignas(N * sizeof(float)) Floats {
  float values[N];

  __device__ __forceinline__ float& operator[](int k) { return values[k]; }
  __device__ __forceinline__ float operator[](int k) const { return values[k]; }

  __device__ __forceinline__ void add(const Floats& other, float weight = 1) {
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] += weight * other[k];
  }

  // The first value becomes the last.
  __device__ __forceinline__ void rotate() {
    const float first = values[0];
#pragma unroll
    for (int k = 1; k < N; ++k) values[k - 1] = values[k];
    values[N - 1] = first;
  }
};

using Quad = Floats<4>;

template <int N>
__device__ __forceinline__ Floats<N> load(const float* at) {
  return *reinterpret_cast<const Floats<N>*>(at);
}

// From `first`, a multiple of N, in a constant that repeats without end.
template <int N>
__device__ __forceinline__ Floats<N> load_periodic(const float* constant, const Divisor& period,
                                                   uint32_t first) {
  if (period.value % N == 0) return load<N>(constant + period.remainder(first));
  Floats<N> values;
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] = constant[period.remainder(first + k)];
  return values;
}

__device__ __forceinline__ Quad as_quad(const uint4& chunk) {
  return {__uint_as_float(chunk.x), __uint_as_float(chunk.y), __uint_as_float(chunk.z),
          __uint_as_float(chunk.w)};
}

__device__ __forceinline__ float add_dot(float sum, const Quad& a, const Quad& b) {
  return sum + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

}  // namespace csgan::cuda
