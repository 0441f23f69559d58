// Takes the place of the CPU back end, which is slow to compile, where only CUDA's is under test.
#include "core/backend.h"
#include "core/error.h"

const csgan::Backend& csgan::cpu_backend() {
  fail(CSGAN_ERROR_DEVICE, "this test build has no CPU back end");
}
