// The instructions that have only one way to run, a frame at a time.
#pragma once

#include "cpu/cost.h"
#include "cpu/layer.h"

namespace csgan::cpu {

// The length to which a step's bias and MAP's weight are repeated. It is all of dst, or else whole
// vectors and long enough for their loops: a pass over one period must not spill into the next.
size_t epilogue_period(const Program& program, const Instruction& instruction);
// Followed by kSlack zeros; empty for kNone.
AlignedArray<float> repeat_constant(const Program& program, int32_t constant, size_t length);

// For MAP, GATHER, RESAMPLE, CHANNELWISE, SUM_SQUARES, ADAM, SELECT and FLAG.
Cost small_cost(const Kernels& kernels, const Program& program, const Instruction& instruction);
std::unique_ptr<Layer> make_small_layer(const Kernels& kernels, const Program& program,
                                        const Instruction& instruction);

}  // namespace csgan::cpu
