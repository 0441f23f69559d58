// The two kinds of arithmetic on tensor cores. Each multiplies a stage of the depth for 16 rows and
// 8 columns, of which lane (g, t) holds rows g and g + 8, and column g.
//
// A dot product does not care about the order of its terms, provided that both operands share it.
// So a lane's part of the stage is quad t, and in half precision also quad t + 4: whole 16-byte
// loads, which need no exchange between lanes.
#pragma once

#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/intrinsics.cuh"

namespace csgan::cuda {

// Float32 from three TF32 products (Ootomo and Yokota, 2022). A value is the sum of a high and a
// low part of 11 bits each, and only low times low, at most 2^-21 of the term, is left out.
struct SplitMath {
  static constexpr Packing kPacking = kSplitPacking;
  static constexpr int kQuads = stage_depth(kPacking) / 16;

  struct Operand {
    uint32_t high[4];
    uint32_t low[4];
  };

  static __device__ __forceinline__ Operand of_row(const Quad (&quads)[kQuads]) {
    return split(quads[0], 0x1000);
  }
  // Weights were rounded to 22 bits when they were packed, so cutting them loses nothing.
  static __device__ __forceinline__ Operand of_column(const uint4& chunk) {
    return split(as_quad(chunk), 0);
  }

  // Tensor cores round their sums towards zero, which over a long depth would add up to a bias. So
  // they sum only the stage, small terms first, and an ordinary addition takes it from there.
  static __device__ __forceinline__ void multiply(float (&sums)[4], const Operand& upper,
                                                  const Operand& lower, const Operand& column) {
    float stage[4] = {};
    const auto add = [&](const uint32_t (&a)[4], const uint32_t (&b)[4], const uint32_t (&c)[4]) {
      mma_tf32(stage, a[0], b[0], a[1], b[1], c[0], c[1]);
      mma_tf32(stage, a[2], b[2], a[3], b[3], c[2], c[3]);
    };
    add(upper.low, lower.low, column.high);
    add(upper.high, lower.high, column.low);
    add(upper.high, lower.high, column.high);
#pragma unroll
    for (int k = 0; k < 4; ++k) sums[k] += stage[k];
  }

 private:
  static __device__ __forceinline__ Operand split(const Quad& quad, uint32_t rounding) {
    Operand parts;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      parts.high[k] = (__float_as_uint(quad[k]) + rounding) & 0xffffe000;
      parts.low[k] = __float_as_uint(quad[k] - __uint_as_float(parts.high[k]));
    }
    return parts;
  }
};

// Operands rounded to half precision, and float32 sums.
struct HalfMath {
  static constexpr Packing kPacking = kHalfPacking;
  static constexpr int kQuads = stage_depth(kPacking) / 16;

  using Operand = uint4;

  static __device__ __forceinline__ Operand of_row(const Quad (&quads)[kQuads]) {
    return {pack_halves(quads[0][0], quads[0][1]), pack_halves(quads[0][2], quads[0][3]),
            pack_halves(quads[1][0], quads[1][1]), pack_halves(quads[1][2], quads[1][3])};
  }
  static __device__ __forceinline__ Operand of_column(const uint4& chunk) { return chunk; }

  static __device__ __forceinline__ void multiply(float (&sums)[4], const Operand& upper,
                                                  const Operand& lower, const Operand& column) {
    multiply_16(sums, upper.x, lower.x, upper.y, lower.y, column.x, column.y);
    multiply_16(sums, upper.z, lower.z, upper.w, lower.w, column.z, column.w);
  }

 private:
  static __device__ __forceinline__ void multiply_16(float (&c)[4], uint32_t a0, uint32_t a1,
                                                     uint32_t a2, uint32_t a3, uint32_t b0,
                                                     uint32_t b1) {
    if (has_sm_80_mma()) return mma_m16n8k16(c, a0, a1, a2, a3, b0, b1);
    mma_m16n8k8(c, a0, a1, b0);
    mma_m16n8k8(c, a2, a3, b1);
  }
};

}  // namespace csgan::cuda
