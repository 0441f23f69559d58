// The tiled product on tensor cores: half-precision operands, float32 sums and float32 buffers.
#include "cuda/kernels/tiled_product.cuh"

namespace csgan::cuda {
namespace {

__device__ __forceinline__ void multiply_16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2,
                                            uint32_t a3, uint32_t b0, uint32_t b1) {
  if (has_mma_m16n8k16()) return mma_m16n8k16(c, a0, a1, a2, a3, b0, b1);
  mma_m16n8k8(c, a0, a1, b0);
  mma_m16n8k8(c, a2, a3, b1);
}

// A warp sums 16x8 fragments, which interleave with those of the other warps.
//
// A dot product does not care about the order of its terms, provided that both operands share it.
// So lane (g, t) takes chunk t of its rows and its column whole, as its operands for two products
// of depth 16: one 16-byte load for each, and no ldmatrix.
template <int Rows, int Columns>
class HalfMath {
  static constexpr int kWarpsDown = Rows == Columns ? 2 : Rows / 32;
  static constexpr int kWarpsAcross = kLayerThreads / kWarpSize / kWarpsDown;
  static constexpr int kDown = Rows / 16 / kWarpsDown;
  static constexpr int kAcross = Columns / 8 / kWarpsAcross;

 public:
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kQuads = 2;
  static constexpr int kSpillPadding = 8;

  static __device__ __forceinline__ uint4 to_chunk(const float4 (&quads)[2]) {
    return {pack_halves(quads[0].x, quads[0].y), pack_halves(quads[0].z, quads[0].w),
            pack_halves(quads[1].x, quads[1].y), pack_halves(quads[1].z, quads[1].w)};
  }

  __device__ __forceinline__ void multiply(const uint4* a, const uint4* b) {
    uint4 weights[kAcross];
#pragma unroll
    for (int c = 0; c < kAcross; ++c) weights[c] = b[slot(first_column(c) + g(), t())];
#pragma unroll
    for (int r = 0; r < kDown; ++r) {
      const uint4 upper = a[slot(first_row(r) + g(), t())];
      const uint4 lower = a[slot(first_row(r) + g() + 8, t())];
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
        multiply_16(sums_[r][c], upper.x, lower.x, upper.y, lower.y, weights[c].x, weights[c].y);
      }
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
        multiply_16(sums_[r][c], upper.z, lower.z, upper.w, lower.w, weights[c].z, weights[c].w);
      }
    }
  }

  template <int Half>
  __device__ __forceinline__ void spill(float* tile) const {
    constexpr int kStride = Columns + kSpillPadding;
#pragma unroll
    for (int r = 0; r < kDown / 2; ++r) {
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
        const float (&sums)[4] = sums_[Half * kDown / 2 + r][c];
        float* at = tile + (first_row(r) + g()) * kStride + first_column(c) + 2 * t();
        *reinterpret_cast<float2*>(at) = {sums[0], sums[1]};
        *reinterpret_cast<float2*>(at + 8 * kStride) = {sums[2], sums[3]};
      }
    }
  }

 private:
  static __device__ __forceinline__ uint32_t g() { return threadIdx.x % kWarpSize / 4; }
  static __device__ __forceinline__ uint32_t t() { return threadIdx.x % 4; }
  static __device__ __forceinline__ uint32_t first_row(int r) {
    return (threadIdx.x / kWarpSize / kWarpsAcross + r * kWarpsDown) * 16;
  }
  static __device__ __forceinline__ uint32_t first_column(int c) {
    return (threadIdx.x / kWarpSize % kWarpsAcross + c * kWarpsAcross) * 8;
  }

  float sums_[kDown][kAcross][4] = {};
};

}  // namespace

void launch_half_product(const LayerLaunch& launch, const Step& step, int block_tile) {
  launch_tiled_product<HalfMath>(launch, step, block_tile);
}

}  // namespace csgan::cuda
