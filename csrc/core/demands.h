// Keeps what a program asks of memory and time in proportion to its file.
//
// A few numbers can describe gigabytes of buffers or hours of arithmetic. A real decoder that needs
// them also stores weights and a test image to match, so a small file that does is refused.
#pragma once

#include "core/program.h"

namespace csgan {

// The most values that one frame's workspace may hold.
size_t workspace_limit(const Program& program);

// An upper estimate of the time of one run on one frame, in multiply-adds of a matrix product.
// Unlike instruction_work it counts padding, and charges more for element-wise work.
double instruction_effort(const Program& program, const Instruction& instruction);

// Refuses a valid program that would take too much to prepare, or to replay its test frame.
void check_demands(const Program& program);

}  // namespace csgan
