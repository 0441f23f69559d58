// Chooses kernels by timing them.
#pragma once

#include "cuda/plan.h"

namespace csgan::cuda {

// The fastest Plan for each of the program's capacities, on the GPU that is current.
std::vector<Plan> tune(const DeviceProgram& program);

}  // namespace csgan::cuda
