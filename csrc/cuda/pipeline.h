// Runs jobs in host memory so that one's copies overlap another's kernels.
#pragma once

#include "core/backend.h"
#include "cuda/device_program.h"

namespace csgan::cuda {

// The GPU of `program` must be current. `context` does the decoding, and outlives the pipeline.
std::unique_ptr<Pipeline> make_pipeline(const DeviceProgram& program, Context& context,
                                        size_t frames);

}  // namespace csgan::cuda
