// Reads decoder files. docs/file-format.md gives the layout.
#pragma once

#include "core/program.h"

namespace csgan {

constexpr size_t kChecksumBytes = 4;

#pragma pack(push, 4)
struct Header {
  char magic[8];
  uint32_t version;
  uint64_t file_size;
  int32_t buffers;
  int32_t constants;
  int32_t instructions;
  int32_t metadata_bytes;
  int32_t rank;
  int32_t shape[kMaxRank];
  int32_t readings;
  int32_t image;
  int32_t residual;
  int32_t matrix;
  int32_t test_readings;
  int32_t test_image;
  float test_tolerance;
};
#pragma pack(pop)

struct ConstantRecord {
  int32_t type;  // 0 is float32, 1 is int32
  int32_t size;
};

// Both return a program that has been validated in full, or throw.
Program load_program(const char* path);
Program parse_program(const void* data, size_t size);

}  // namespace csgan
