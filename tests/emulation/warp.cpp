// Shuffles, half precision and tensor cores. The fragment layouts are those of the PTX manual's
// sections "Matrix Fragments for mma.m16n8k8" and "for mma.m16n8k16 with floating point type".
#include <cuda_fp16.h>
#include <host_intrinsics.h>

#include <cmath>
#include <vector>

#include "machine.h"

namespace {

using emulation::kLanes;

constexpr uint16_t kHalfSign = 0x8000;
constexpr uint16_t kHalfInfinity = 0x7c00;

std::vector<float> all_halves() {
  std::vector<float> values;
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? std::ldexp(float(fraction), -24)
                                       : std::ldexp(float(1024 + fraction), exponent - 25);
    values.push_back(bits & kHalfSign ? -size : size);
  }
  return values;
}

struct Shuffle {
  float value;
  int distance;
  float result;
};

void shuffle(void* const* operands) {
  for (int lane = 0; lane < kLanes; ++lane) {
    Shuffle& mine = *static_cast<Shuffle*>(operands[lane]);
    mine.result = static_cast<Shuffle*>(operands[lane ^ mine.distance])->value;
  }
}

struct Fragments {
  uint32_t a[4];
  uint32_t b[2];
  float* c;
};

// A tensor core's sums are rounded towards zero.
template <int Depth>
void accumulate(void* const* operands, const float (&a)[16][Depth], const float (&b)[8][Depth]) {
  for (int lane = 0; lane < kLanes; ++lane) {
    float* c = static_cast<Fragments*>(operands[lane])->c;
    for (int i = 0; i < 4; ++i) {
      const int row = (lane >> 2) + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + (i & 1);
      double sum = c[i];
      for (int k = 0; k < Depth; ++k) sum += double(a[row][k]) * b[column][k];
      c[i] = float(sum);
      if (std::isfinite(c[i]) && std::fabs(c[i]) > std::fabs(sum))
        c[i] = std::nextafter(c[i], 0.0f);
    }
  }
}

void multiply_tf32(void* const* operands) {
  const auto element = [](uint32_t bits) { return __uint_as_float(bits >> 13 << 13); };
  float a[16][8], b[8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Fragments& mine = *static_cast<Fragments*>(operands[lane]);
    const int group = lane >> 2, in_group = lane % 4;
    for (int i = 0; i < 4; ++i) a[group + i % 2 * 8][in_group + i / 2 * 4] = element(mine.a[i]);
    for (int i = 0; i < 2; ++i) b[group][in_group + i * 4] = element(mine.b[i]);
  }
  accumulate(operands, a, b);
}

// Element i of a fragment is half i % 2 of register i / 2.
template <int Depth>
void multiply(void* const* operands) {
  static const std::vector<float> halves = all_halves();
  const auto element = [](const uint32_t* registers, int i) {
    return halves[registers[i / 2] >> 16 * (i % 2) & 0xffff];
  };
  float a[16][Depth], b[8][Depth];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Fragments& mine = *static_cast<Fragments*>(operands[lane]);
    const int group = lane >> 2, in_group = lane % 4;
    for (int i = 0; i < Depth / 2; ++i) {
      const bool upper = i < 2 || (4 <= i && i < 6);
      a[upper ? group : group + 8][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(mine.a, i);
    }
    for (int i = 0; i < Depth / 4; ++i) {
      b[group][in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)] = element(mine.b, i);
    }
  }
  accumulate(operands, a, b);
}

}  // namespace

__half_raw __float2half_rn(float value) {
  const int sign = std::signbit(value) ? kHalfSign : 0;
  const float size = std::fabs(value);
  if (!(size < 65520)) return {uint16_t(sign | kHalfInfinity | (std::isnan(value) ? 512 : 0))};
  // A fraction that rounds up to 2048 carries into the exponent, as it should.
  const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
  const int fraction = int(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return {uint16_t(sign | (((exponent + 14) << 10) + fraction))};
}

float __shfl_xor_sync(uint32_t mask, float value, int distance) {
  if (mask != 0xffffffff || distance >= kLanes) emulation::fault("an unsupported shuffle");
  Shuffle mine{value, distance, 0};
  emulation::join_warp(&mine, shuffle);
  return mine.result;
}

namespace csgan::cuda {

uint32_t pack_halves(float low, float high) {
  return __float2half_rn(low).x | uint32_t{__float2half_rn(high).x} << 16;
}

void mma_m16n8k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
  Fragments mine{{a0, a1}, {b0}, c};
  emulation::join_warp(&mine, multiply<8>);
}

bool has_sm_80_mma() { return emulation::settings().architecture >= 80; }

void mma_m16n8k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                  uint32_t b1) {
  if (!has_sm_80_mma()) emulation::fault("mma.m16n8k16 needs sm_80");
  Fragments mine{{a0, a1, a2, a3}, {b0, b1}, c};
  emulation::join_warp(&mine, multiply<16>);
}

void mma_tf32(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
              uint32_t b1) {
  if (!has_sm_80_mma()) emulation::fault("TF32 needs sm_80");
  Fragments mine{{a0, a1, a2, a3}, {b0, b1}, c};
  emulation::join_warp(&mine, multiply_tf32);
}

}  // namespace csgan::cuda
