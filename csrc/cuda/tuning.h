// Chooses kernels by timing them.
#pragma once

#include "cuda/plan.h"

namespace csgan::cuda {

// The fastest Plan for each of the program's capacities, on the GPU that is current. Each has
// decoded the test frame. A candidate that CUDA refuses or that gets the frame wrong is passed over
// and named on stderr; this throws only if none is left, or if one has made CUDA unusable.
std::vector<Plan> tune(const DeviceProgram& program);

}  // namespace csgan::cuda
