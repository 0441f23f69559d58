// The vector type of the instruction set that is being compiled.
//
// The headers in this folder belong to instruction_set.cpp alone. They call no inline function of
// the standard library: the linker would keep one copy of it, perhaps in instructions that the
// processor lacks.
#pragma once

#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/kernels.h"

#define CSGAN_INLINE inline __attribute__((always_inline))
#if !defined(CSGAN_UNROLL)
#define CSGAN_UNROLL _Pragma("GCC unroll 36")
#endif

namespace csgan::cpu::CSGAN_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

template <class T>
constexpr T least(T a, T b) {
  return b < a ? b : a;
}
constexpr size_t vectors_in(size_t floats) { return (floats + kLanes - 1) / kLanes; }

// Subtracting zero, unlike adding it, changes no value and so compiles to a plain broadcast.
CSGAN_INLINE Vec splat(float value) { return value - Vec{}; }
#if defined(CSGAN_TSAN)
// The lanes past the end of a row are dropped, and another thread may be writing them. So TSan is
// shown only the first lane, which always counts.
inline __attribute__((noinline, no_sanitize("thread"))) Vec load_unseen(const float* from) {
  return *reinterpret_cast<const UnalignedVec*>(from);
}
inline __attribute__((noinline)) Vec load(const float* from) {
  Vec value = load_unseen(from);
  value[0] = *from;
  return value;
}
#else
CSGAN_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
#endif
CSGAN_INLINE void store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// a * b + c. Left to itself, GCC fuses this in some tiles and not in others, and a result would
// then depend on which tile it fell in.
CSGAN_INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Both give b if either is NaN. GCC would use a comparison and a blend when one is a constant.
#if defined(__AVX2__) && !defined(__AVX512F__)
CSGAN_INLINE Vec larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
CSGAN_INLINE Vec smaller(Vec a, Vec b) { return _mm256_min_ps(a, b); }
#else
CSGAN_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }
CSGAN_INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
#endif

// A bit for each lane that is not zero, as NaN is not.
CSGAN_INLINE uint32_t nonzero_lanes(Vec v) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(v, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Vec(v != 0));
#else
  const IntVec bits = (v != 0) & IntVec{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// These two touch only the first `count` lanes (1 to kLanes - 1); the rest load as zero.
#if defined(__AVX512F__)
CSGAN_INLINE Vec load_first(const float* from, size_t count) {
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
}
CSGAN_INLINE void store_first(float* to, Vec value, size_t count) {
  _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
}
#else
CSGAN_INLINE Vec load_first(const float* from, size_t count) {
#if defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
#else
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
#endif
}
// AVX2's masked store is slower than this on AMD processors.
CSGAN_INLINE void store_first(float* to, Vec value, size_t count) {
  typedef float Quad __attribute__((vector_size(16), aligned(4)));
  Quad quad = {value[0], value[1], value[2], value[3]};
  if (count >= 4) {
    *reinterpret_cast<Quad*>(to) = quad;
    quad = Quad{value[4 % kLanes], value[5 % kLanes], value[6 % kLanes], value[7 % kLanes]};
    to += 4;
  }
  if (count % 4 > 0) to[0] = quad[0];
  if (count % 4 > 1) to[1] = quad[1];
  if (count % 4 > 2) to[2] = quad[2];
}
#endif

// For the vector at the head of `remaining` floats.
CSGAN_INLINE Vec load_up_to(const float* from, size_t remaining) {
  return remaining >= kLanes ? load(from) : load_first(from, remaining);
}
CSGAN_INLINE void store_up_to(float* to, Vec value, size_t remaining) {
  __builtin_expect(remaining >= kLanes, 1) ? store(to, value) : store_first(to, value, remaining);
}

// Takes an address rather than a pointer, since it may lie past the end of an array.
CSGAN_INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Stops the compiler from loading a value again for each multiply that uses it.
CSGAN_INLINE Vec in_register(Vec value) {
#if defined(__x86_64__)
  __asm__("" : "+v"(value));
#endif
  return value;
}

// Hides where an address came from, so that it is neither worked out again nor kept for later.
template <class T>
CSGAN_INLINE T* opaque(T* address) {
  __asm__("" : "+r"(address));
  return address;
}

// The lane of two joined vectors that gives `lane` its first or second term, while each total is
// still spread over `width` lanes. AVX2 is slow to move single lanes between the halves of a
// vector, so there the halves are summed apart and meet last.
constexpr int term_lane(int lane, int term, int width) {
  if (kLanes != 8) return 2 * lane + term;
  if (width == 2) return lane / 4 * 8 + term * 4 + lane % 4;
  return lane % 4 / 2 * 8 + lane / 4 * 4 + lane % 2 * 2 + term;
}

template <int kTerm, int kWidth, int... kLane>
CSGAN_INLINE Vec terms(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, term_lane(kLane, kTerm, kWidth)...);
#else
  return __builtin_shuffle(a, b, IntVec{term_lane(kLane, kTerm, kWidth)...});
#endif
}

// Halves the lanes that each total of a and b is spread over.
template <int kWidth>
CSGAN_INLINE Vec add_pairs(Vec a, Vec b) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
  return terms<0, kWidth>(a, b, lanes) + terms<1, kWidth>(a, b, lanes);
}

// totals[i] = the sum of the lanes of vectors[i], in the same order for every i and kCount.
// kCount is a power of two, and `totals` has room for a whole number of vectors.
template <int kCount, int kWidth = kLanes>
CSGAN_INLINE void sum_lanes(const Vec (&vectors)[kCount], float* totals) {
  if constexpr (kWidth == 1) {
    CSGAN_UNROLL
    for (int index = 0; index < kCount; ++index) store(totals + index * kLanes, vectors[index]);
  } else {
    Vec halved[(kCount + 1) / 2];
    CSGAN_UNROLL
    for (int index = 0; index < kCount; index += 2) {
      halved[index / 2] = add_pairs<kWidth>(vectors[index], vectors[least(index + 1, kCount - 1)]);
    }
    sum_lanes<(kCount + 1) / 2, kWidth / 2>(halved, totals);
  }
}

template <int kValue>
struct Int {
  static constexpr int value = kValue;
};

// Calls body(Int<value>) for a run-time value from kLeast to kMost.
template <int kLeast, int kMost, class Body>
CSGAN_INLINE void with_constant(size_t value, Body body) {
  if constexpr (kLeast < kMost) {
    if (value < kMost) return with_constant<kLeast, kMost - 1>(value, body);
  }
  body(Int<kMost>{});
}

}  // namespace csgan::cpu::CSGAN_ISA
