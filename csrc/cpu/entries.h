// Lists of a vector's non-zero values, in a layer's scratch.
#pragma once

#include "cpu/layer.h"

namespace csgan::cpu {

// The floats that hold `count` entries, in whole cache lines.
inline size_t entry_floats(size_t count) {
  return round_up(count * sizeof(Entry) / sizeof(float), 16);
}

// Lists them from `next` on, and returns where the list ends. There is no branch, since which are
// zero cannot be predicted.
inline Entry* list_entries(const float* values, Range range, Entry* next) {
  for (size_t index = range.begin; index < range.end; ++index) {
    const float value = values[index];
    *next = {uint32_t(index), value};
    next += value != 0;
  }
  return next;
}

}  // namespace csgan::cpu
