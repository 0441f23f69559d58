// The CRC-32 of zlib, PNG and Ethernet. It catches every burst of damage up to 32 bits long.
#pragma once

#include <cstddef>
#include <cstdint>

namespace csgan {

uint32_t crc32(const uint8_t* data, size_t size);

}  // namespace csgan
