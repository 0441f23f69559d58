// The caller's readings, in any csgan_type. Host code and CUDA kernels both read them with this.
#pragma once

#include <cstddef>
#include <cstdint>

#include "csgan.h"

#if defined(__CUDACC__)
#define CSGAN_ANYWHERE __host__ __device__
#else
#define CSGAN_ANYWHERE
#endif

namespace csgan {

// In bytes; zero for what is not a csgan_type.
constexpr size_t size_of_type(int32_t type) {
  constexpr size_t kSizes[] = {4, 8, 1, 1, 2, 2, 4, 4};
  return type >= CSGAN_TYPE_FLOAT && type <= CSGAN_TYPE_INT32 ? kSizes[type] : 0;
}

struct Readings {
  const void* data;
  int32_t type;

  CSGAN_ANYWHERE double operator[](size_t index) const {
    switch (type) {
      case CSGAN_TYPE_FLOAT:
        return static_cast<const float*>(data)[index];
      case CSGAN_TYPE_DOUBLE:
        return static_cast<const double*>(data)[index];
      case CSGAN_TYPE_UINT8:
        return static_cast<const uint8_t*>(data)[index];
      case CSGAN_TYPE_INT8:
        return static_cast<const int8_t*>(data)[index];
      case CSGAN_TYPE_UINT16:
        return static_cast<const uint16_t*>(data)[index];
      case CSGAN_TYPE_INT16:
        return static_cast<const int16_t*>(data)[index];
      case CSGAN_TYPE_UINT32:
        return static_cast<const uint32_t*>(data)[index];
      default:
        return static_cast<const int32_t*>(data)[index];
    }
  }

  // What the program's buffer of readings holds.
  CSGAN_ANYWHERE float rounded(size_t index) const {
    return type == CSGAN_TYPE_FLOAT ? static_cast<const float*>(data)[index]
                                    : static_cast<float>((*this)[index]);
  }

  // Element `index` of what REMAINDERS gives for the `count` readings from `first` on.
  CSGAN_ANYWHERE float remainder(size_t first, size_t count, size_t index) const {
    if (type == CSGAN_TYPE_FLOAT) return 0;
    if (index == count) return 1;
    const double whole = (*this)[first + index];
    return static_cast<float>(whole - static_cast<float>(whole));
  }

  size_t bytes(size_t count) const { return count * size_of_type(type); }
  Readings from(size_t first) const {
    return {static_cast<const char*>(data) + bytes(first), type};
  }
};

}  // namespace csgan
