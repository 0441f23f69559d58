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

  CSGAN_INLINE explicit SimpleEpilogue(const Output& out)
      : applies(is_simple(out)),
        is_identity(cpu::is_identity(out)),
        scale(out.scale),
        slope(out.activation == Activation::kIdentity ? 1
              : out.activation == Activation::kRelu   ? 0
                                                      : out.alpha),
        bias(out.bias),
        addend(out.addend) {}

  CSGAN_INLINE Vec bias_at(size_t column) const { return bias ? load(bias + column) : Vec{}; }
  CSGAN_INLINE Vec bend(Vec v) const { return larger(v * slope, v); }
};

// What goes into the activation.
CSGAN_INLINE Vec affine(const Output& out, Vec product, size_t column, size_t offset) {
  const Vec v = multiply_add(product, splat(out.scale), out.bias ? load(out.bias + column) : Vec{});
  return out.addend ? v + load(out.addend + offset) : v;
}

template <Activation kActivation>
CSGAN_INLINE Vec finish_vector(const Output& out, Vec product, size_t column, size_t offset) {
  Vec v = affine(out, product, column, offset);
  v = out.gate ? v * derivative<kActivation>(load(out.gate + offset), out.alpha)
               : activate<kActivation>(v, out.alpha);
  return out.residual ? v + load(out.residual + offset) : v;
}

template <class Body>
CSGAN_INLINE void with_activation(Activation activation, Body body) {
  with_constant<0, int(Activation::kSqrt)>(size_t(activation), body);
}

// Columns [first, first + count) of each row, whose products are `stride` apart.
inline __attribute__((noinline)) void finish_rows(const Output& output, const float* products,
                                                  size_t stride, const int32_t* targets,
                                                  size_t rows, size_t first, size_t count) {
  with_activation(output.activation, [&](auto activation) {
    const Output out = output;  // a copy, which the stores cannot be thought to change
    for (size_t row = 0; row < rows; ++row) {
      for (size_t index = 0; index < count; index += kLanes) {
        const size_t column = first + index, offset = targets[row] + column;
        const Vec product = load(products + row * stride + index);
        store_up_to(out.dst + offset,
                    finish_vector<Activation(activation.value)>(out, product, column, offset),
                    count - index);
      }
    }
  });
}

inline void finish(const Output& output, size_t offset, const float* src, const float* weight,
                   size_t count) {
  // A lone sum or activation would spend most of its time asking for the parts that it lacks.
  const SimpleEpilogue simple(output);
  if (simple.applies && !simple.bias && src && !weight) {
    float* const dst = output.dst + offset;
    const Vec scale = splat(simple.scale);
    // The last vector must round as the others do, since threads move where it falls.
    const auto each = [&](auto sum_at) __attribute__((always_inline)) {
      size_t index = 0;
      for (; index + kLanes <= count; index += kLanes)
        store(dst + index, simple.bend(sum_at(index)));
      if (index < count) store_first(dst + index, simple.bend(sum_at(index)), count - index);
    };
    if (!simple.addend) return each([&](size_t index) { return load(src + index) * scale; });
    return each([&](size_t index) {
      return multiply_add(load(src + index), scale, load(simple.addend + offset + index));
    });
  }
  // Most generators end in tanh, over every pixel.
  size_t done = 0;
  if (output.activation == Activation::kTanh && src && !weight && !output.gate &&
      !output.residual) {
    constexpr int kCount = 3;
    for (const Output out = output; done + kCount * kLanes <= count; done += kCount * kLanes) {
      Vec values[kCount];
      CSGAN_UNROLL
      for (size_t part = 0, at = done; part < kCount; ++part, at += kLanes)
        values[part] = affine(out, load(src + at), at, offset + at);
      hyperbolic_tangent(values);
      CSGAN_UNROLL
      for (size_t part = 0; part < kCount; ++part)
        store(out.dst + offset + done + part * kLanes, values[part]);
    }
  }
  with_activation(output.activation, [&](auto activation) {
    const Output out = output;
    for (size_t index = done; index < count; index += kLanes) {
      Vec product = src ? load(src + index) : Vec{};
      if (weight) product *= load(weight + index);
      store_up_to(out.dst + offset + index,
                  finish_vector<Activation(activation.value)>(out, product, index, offset + index),
                  count - index);
    }
  });
}

}  // namespace csgan::cpu::CSGAN_ISA
