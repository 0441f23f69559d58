// What a decoder file may ask for. docs/file-format.md lists the same numbers for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace csgan {

constexpr uint64_t kMaxFileBytes = uint64_t(16) << 30;
constexpr int32_t kMaxRecords = 1 << 16;  // of buffers, of constants and of instructions
constexpr int32_t kMaxMetadataBytes = 1 << 20;
constexpr int32_t kMaxBufferSize = 1 << 26;
constexpr size_t kMaxFrameFloats = size_t(1) << 29;  // a frame's workspace, history or scratch
constexpr int32_t kMaxWindow = 1 << 16;              // kernel, stride, padding and dilation
constexpr double kMaxInstructionRuns = 1e9;          // for one frame, loops included
constexpr double kMaxFrameWork = 1e15;               // multiply-adds

// Limits that grow with the number of 4-byte values in the file. It holds a test image and the
// weights, so a layer's size is at most the first times its channels, and its work their product.
constexpr size_t kFreeValues = 1 << 23;
constexpr size_t kValuesPerFileValue = 1024;
constexpr double kFreeTestEffort = 1 << 27;
constexpr double kTestEffortPerPair = 16;

}  // namespace csgan
