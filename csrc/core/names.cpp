// The text that the C interface gives for its version and its enums.
#include "csgan.h"

namespace {

template <size_t Count>
const char* name_of(int32_t value, const char* const (&names)[Count]) {
  return value >= 0 && size_t(value) < Count ? names[value] : "unknown";
}

}  // namespace

const char* csgan_version(void) { return CSGAN_VERSION; }

const char* csgan_result_name(int32_t result) {
  return name_of(result, {"success", "argument", "io", "format", "memory", "device", "self_test",
                          "interrupted", "internal", "partial_frame", "timeout", "end"});
}

const char* csgan_status_name(int32_t status) {
  return name_of(
      status, {"ok", "invalid_input", "diverged", "unusual", "overflow", "saturated", "imprecise"});
}
