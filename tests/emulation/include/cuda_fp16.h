// IEEE half precision, as far as the back end's host code uses it.
#pragma once

#include <cstdint>

struct __half_raw {
  uint16_t x;
};

__attribute__((visibility("default"))) __half_raw __float2half_rn(float value);
