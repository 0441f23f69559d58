// Takes products to dst: scale, bias, addend, activation or gate, and residual.
#pragma once

#include "cpu/simd/activations.h"

namespace csgan::cpu::CSGAN_ISA {

// An epilogue for which is_simple holds.
struct SimpleEpilogue {
  bool applies;
  bool is_identity;
  float scale;
  float slope;  // below zero
  const float* bias;
  const float* addend;
  const float* gate;

  CSGAN_INLINE explicit SimpleEpilogue(const Output& out)
      : applies(is_simple(out)),
        is_identity(cpu::is_identity(out)),
        scale(out.scale),
        slope(out.activation == Activation::kIdentity ? 1
              : out.activation == Activation::kRelu   ? 0
                                                      : out.alpha),
        bias(out.bias),
        addend(out.addend),
        gate(out.gate) {}

  CSGAN_INLINE Vec bias_at(size_t column) const { return bias ? load(bias + column) : Vec{}; }
  CSGAN_INLINE Vec bend(Vec v) const { return larger(v * slope, v); }
};

// Up to kCount vectors from `column` of a row and `offset` of dst, which have `left` floats to go.
// Several vectors share the asking for each part of the epilogue.
template <Activation kActivation, int kCount>
CSGAN_INLINE void finish_vectors(const Output& out, const float* products, const float* weight,
                                 size_t column, size_t offset, size_t left) {
  Vec values[kCount] = {};
  const auto each = [&](const float* array, size_t at, auto body) __attribute__((always_inline)) {
    if (!array) return;
    CSGAN_UNROLL
    for (int part = 0; part < kCount; ++part)
      values[part] = body(values[part], load(array + at + part * kLanes));
  };
  each(products, column, [](Vec, Vec product) { return product; });
  each(weight, column, [](Vec v, Vec factor) { return v * factor; });
  Vec biases[kCount] = {};
  if (out.bias) {
    CSGAN_UNROLL
    for (int part = 0; part < kCount; ++part)
      biases[part] = load(out.bias + column + part * kLanes);
  }
  CSGAN_UNROLL
  for (int part = 0; part < kCount; ++part)
    values[part] = multiply_add(values[part], splat(out.scale), biases[part]);
  each(out.addend, offset, [](Vec v, Vec addend) { return v + addend; });
  each(out.gate, offset,
       [&](Vec v, Vec gate) { return v * derivative<kActivation>(gate, out.alpha); });
  if (!out.gate) activate<kActivation>(values, out.alpha);
  each(out.residual, offset, [](Vec v, Vec residual) { return v + residual; });
  CSGAN_UNROLL
  for (int part = 0; part < kCount; ++part)
    store_up_to(out.dst + offset + part * kLanes, values[part], kCount > 1 ? kLanes : left);
}

inline __attribute__((noinline)) void finish(const Output& output, Strided<const float> src,
                                             const float* weight, const int32_t* targets,
                                             size_t first, size_t count) {
  with_constant<0, int(Activation::kSqrt)>(size_t(output.activation), [&](auto activation) {
    constexpr Activation kActivation = Activation(activation.value);
    constexpr int kCount = 4;
    Output out = output;  // a copy, which the stores cannot be thought to change
    if (out.bias) out.bias += first;
    for (size_t row = 0; row < src.count; ++row) {
      const float* const products = src.data ? src.data + row * src.stride : nullptr;
      const size_t offset = targets[row] + first;
      size_t at = 0;
      for (; at + kCount * kLanes <= count; at += kCount * kLanes)
        finish_vectors<kActivation, kCount>(out, products, weight, at, offset + at, count - at);
      for (; at < count; at += kLanes)
        finish_vectors<kActivation, 1>(out, products, weight, at, offset + at, count - at);
    }
  });
}

}  // namespace csgan::cpu::CSGAN_ISA
