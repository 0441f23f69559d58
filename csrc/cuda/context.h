// A CUDA context in the engine's sense: the memory and graphs that serve one call at a time.
#pragma once

#include "core/backend.h"
#include "cuda/plan.h"

namespace csgan::cuda {

// The program's GPU must be current. There is a Plan for each of the program's capacities.
std::unique_ptr<Context> make_context(const DeviceProgram& program, const std::vector<Plan>& plans);

}  // namespace csgan::cuda
