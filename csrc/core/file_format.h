// Reads decoder files. docs/file-format.md gives the layout.
#pragma once

#include "core/program.h"

namespace csgan {

// Both return a program that has been validated in full, or throw.
Program load_program(const char* path);
Program parse_program(const void* data, size_t size);

}  // namespace csgan
