#include "core/checksum.h"

namespace csgan {
namespace {

constexpr size_t kSlices = 16;

// remainders[k][b] is the remainder of byte b followed by k zero bytes, so that kSlices bytes can
// be looked up independently of each other.
struct Tables {
  uint32_t remainders[kSlices][256] = {};
  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t remainder = byte;
      for (auto& slice : remainders) {
        for (int bit = 0; bit < 8; ++bit) {
          remainder = (remainder >> 1) ^ (remainder & 1 ? 0xEDB88320u : 0u);
        }
        slice[byte] = remainder;
      }
    }
  }
};
constexpr Tables kTables;

}  // namespace

uint32_t crc32(const uint8_t* data, size_t size) {
  uint32_t state = ~0u;
  for (; size >= kSlices; size -= kSlices, data += kSlices) {
    uint32_t next = 0;
    for (size_t index = 4; index < kSlices; ++index) {
      next ^= kTables.remainders[kSlices - 1 - index][data[index]];
    }
    for (size_t index = 0; index < 4; ++index) {
      next ^= kTables.remainders[kSlices - 1 - index][data[index] ^ uint8_t(state >> 8 * index)];
    }
    state = next;
  }
  for (; size > 0; --size) state = (state >> 8) ^ kTables.remainders[0][uint8_t(state) ^ *data++];
  return ~state;
}

}  // namespace csgan
