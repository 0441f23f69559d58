// The check that a context decodes the file's test frame as its author's reference did.
#pragma once

#include <functional>

#include "core/backend.h"

namespace csgan {

// Gives `decode` a host-memory job of `frames` copies of the test frame, and throws if any result
// is further off than the file allows or than `least_tolerance` (for reduced precision).
void replay_test_frame(const Program& program, size_t frames,
                       const std::function<void(const Job&)>& decode, float least_tolerance = 0);

}  // namespace csgan
