// Sums across threads. Their order is fixed, so results repeat bit for bit.
#pragma once

#include "cuda/kernels/intrinsics.cuh"
#include "cuda/steps.h"

namespace csgan::cuda {

constexpr uint32_t kWholeWarp = 0xffffffff;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

// The sum is valid in the first warp. `scratch` holds a float for each warp, and is free again
// after the block's next barrier.
__device__ __forceinline__ float block_sum(float value, float* scratch) {
  value = warp_sum(value);
  if (threadIdx.x % kWarpSize == 0) scratch[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return 0.0f;
  return warp_sum(threadIdx.x < blockDim.x / kWarpSize ? scratch[threadIdx.x] : 0.0f);
}

}  // namespace csgan::cuda
