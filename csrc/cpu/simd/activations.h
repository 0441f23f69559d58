// Activations and their derivatives, to a few units in the last place. NaN passes through.
#pragma once

#include "cpu/simd/vector.h"

namespace csgan::cpu::CSGAN_ISA {

CSGAN_INLINE Vec clamp(Vec v, float low, float high) {
  return smaller(splat(high), larger(splat(low), v));
}

CSGAN_INLINE Vec magnitude(Vec v) { return Vec(Bits(v) & 0x7FFFFFFFu); }

CSGAN_INLINE Vec square_root(Vec v) {
  Vec root;
  for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(v[lane]);
  return root;
}

// exp(v) = power * (1 + excess). Keeping the two apart keeps exp(v) - 1 accurate near zero.
struct Exponential {
  Vec power;
  Vec excess;

  CSGAN_INLINE explicit Exponential(Vec v) {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    constexpr float kRound = 12582912.0f;
    v = clamp(v, -87.0f, 88.0f);
    const Vec shifted = v * 1.44269504f + kRound;
    const Vec whole = shifted - kRound;
    // ln 2 in two parts, the first so short that its product with `whole` is exact.
    const Vec r = v - whole * 0.693359375f + whole * 2.12194440e-4f;
    power = Vec((Bits(shifted) + 127u) << 23);
    Vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = (((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    excess = series * r * r + r;
  }
  CSGAN_INLINE Vec value() const { return power * excess + power; }
  CSGAN_INLINE Vec minus_one() const { return power * excess + (power - 1.0f); }
};

// log(1 + v) for v in [0, 1], as 2 atanh(v / (2 + v)).
CSGAN_INLINE Vec log_one_plus(Vec v) {
  const Vec s = v / (v + 2.0f), square = s * s;
  Vec series = splat(2.0f / 13);
  CSGAN_UNROLL
  for (int power = 11; power > 0; power -= 2) series = series * square + 2.0f / float(power);
  return series * s;
}

// A minimax ratio of polynomials on [-9, 9], beyond which the answer rounds to one. Several vectors
// go through each step together, since one would wait for each result in turn.
template <int kCount>
CSGAN_INLINE void hyperbolic_tangent(Vec (&v)[kCount]) {
  constexpr float kTop[] = {1.34198261e-8f, 2.06612658e-5f, 3.49899614e-3f, 0.133839801f, 1};
  constexpr float kBottom[] = {7.80473101e-7f, 3.29103874e-4f, 0.0258902069f, 0.46717301f, 1};
  Vec square[kCount], top[kCount], bottom[kCount];
  CSGAN_UNROLL
  for (int at = 0; at < kCount; ++at) {
    v[at] = clamp(v[at], -9.0f, 9.0f);
    square[at] = v[at] * v[at];
    top[at] = splat(kTop[0]);
    bottom[at] = splat(kBottom[0]);
  }
  CSGAN_UNROLL
  for (int power = 1; power < 5; ++power) {
    CSGAN_UNROLL
    for (int at = 0; at < kCount; ++at) {
      top[at] = in_register(multiply_add(top[at], square[at], splat(kTop[power])));
      bottom[at] = in_register(multiply_add(bottom[at], square[at], splat(kBottom[power])));
    }
  }
  CSGAN_UNROLL
  for (int at = 0; at < kCount; ++at) v[at] = clamp(v[at] * top[at] / bottom[at], -1.0f, 1.0f);
}

template <Activation kActivation>
CSGAN_INLINE Vec activate(Vec v, float alpha) {
  switch (kActivation) {
    case Activation::kIdentity:
      return v;
    case Activation::kRelu:
      return larger(Vec{}, v);
    case Activation::kLeakyRelu:
      return v < 0 ? v * alpha : v;
    case Activation::kElu:
      return v < 0 ? Exponential(v).minus_one() * alpha : v;
    case Activation::kSoftplus:
      return (v < 0 ? Vec{} : v) +
             log_one_plus(Exponential(magnitude(v) * -alpha).value()) * (1.0f / alpha);
    case Activation::kTanh: {
      Vec alone[] = {v};
      hyperbolic_tangent(alone);
      return alone[0];
    }
    case Activation::kSigmoid:
      return 1.0f / (Exponential(-v).value() + 1.0f);
    case Activation::kUnitClamp:
      return clamp(v, 0.0f, 1.0f);
    case Activation::kSqrt:
      return square_root(v);
  }
}

template <Activation kActivation, int kCount>
CSGAN_INLINE void activate(Vec (&v)[kCount], float alpha) {
  if constexpr (kActivation == Activation::kTanh) return hyperbolic_tangent(v);
  CSGAN_UNROLL
  for (int at = 0; at < kCount; ++at) v[at] = activate<kActivation>(v[at], alpha);
}

// The derivative at the point where the activation gave `out`.
template <Activation kActivation>
CSGAN_INLINE Vec derivative(Vec out, float alpha) {
  const Vec one = splat(1);
  switch (kActivation) {
    case Activation::kIdentity:
      return one;
    case Activation::kRelu:
      return out > 0 ? one : Vec{};
    case Activation::kLeakyRelu:
      return out > 0 ? one : splat(alpha);
    case Activation::kElu:
      return out > 0 ? one : out + alpha;
    case Activation::kSoftplus:
      return -Exponential(out * -alpha).minus_one();
    case Activation::kTanh:
      return one - out * out;
    case Activation::kSigmoid:
      return out * (one - out);
    case Activation::kUnitClamp:
      return out > 0 ? (out < 1 ? one : Vec{}) : Vec{};
    case Activation::kSqrt:
      return 0.5f / out;
  }
}

}  // namespace csgan::cpu::CSGAN_ISA
