// Everything that the back ends take for granted about a program.
#pragma once

#include "core/program.h"

namespace csgan {

// Throws unless every index is in range, sizes agree with shapes, constants are finite, buffers
// are written before they are read, and the limits hold. Returns the snapshots of one frame.
size_t validate(const Program& program);

}  // namespace csgan
