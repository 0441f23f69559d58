// The tiled product in float32.
#include "cuda/kernels/tiled_product.cuh"

namespace csgan::cuda {
namespace {

// A thread sums 4x4 to 8x8 outputs, whose rows and columns interleave with those of the others.
template <int Rows, int Columns>
class FloatMath {
  static constexpr int kThreadsAcross = Columns >= 64 ? 16 : Columns / 4;
  static constexpr int kThreadsDown = kLayerThreads / kThreadsAcross;
  static constexpr int kMyRows = Rows / kThreadsDown;
  static constexpr int kMyColumns = Columns / kThreadsAcross;

 public:
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kQuads = 1;
  static constexpr int kSpillPadding = kThreadsAcross;

  static __device__ __forceinline__ uint4 to_chunk(const float4 (&quads)[1]) {
    return {__float_as_uint(quads[0].x), __float_as_uint(quads[0].y), __float_as_uint(quads[0].z),
            __float_as_uint(quads[0].w)};
  }

  __device__ __forceinline__ void multiply(const uint4* a, const uint4* b) {
#pragma unroll
    for (int chunk = 0; chunk < kStageChunks; ++chunk) {
      float4 weights[kMyColumns];
#pragma unroll
      for (int c = 0; c < kMyColumns; ++c) weights[c] = as_floats(b[slot(column(c), chunk)]);
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) {
        const float4 values = as_floats(a[slot(row(0), chunk) + r * kThreadsDown * kStageChunks]);
#pragma unroll
        for (int c = 0; c < kMyColumns; ++c) sums_[r][c] = add_dot(sums_[r][c], values, weights[c]);
      }
    }
  }

  template <int Half>
  __device__ __forceinline__ void spill(float* tile) const {
#pragma unroll
    for (int r = 0; r < kMyRows / 2; ++r) {
#pragma unroll
      for (int c = 0; c < kMyColumns; ++c) {
        tile[row(r) * (Columns + kSpillPadding) + column(c)] = sums_[Half * kMyRows / 2 + r][c];
      }
    }
  }

 private:
  static __device__ __forceinline__ uint32_t row(int r) {
    return threadIdx.x / kThreadsAcross + r * kThreadsDown;
  }
  static __device__ __forceinline__ uint32_t column(int c) {
    return threadIdx.x % kThreadsAcross + c * kThreadsAcross;
  }

  float sums_[kMyRows][kMyColumns] = {};
};

}  // namespace

void launch_float_product(const LayerLaunch& launch, const Step& step, int block_tile) {
  launch_tiled_product<FloatMath>(launch, step, block_tile);
}

}  // namespace csgan::cuda
