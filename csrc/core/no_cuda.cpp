// Takes the place of the CUDA back end in a build without it.
#include "core/backend.h"
#include "core/error.h"

namespace csgan {
namespace {

[[noreturn]] void refuse() {
  fail(CSGAN_ERROR_DEVICE, "this pycsgan was built without CUDA, because " CSGAN_WHY_NO_CUDA
                           ". Install it again with a working nvcc on PATH");
}

}  // namespace

const Backend& cuda_backend() {
  static constexpr Backend backend = {
      [](const Program&, const csgan_model_options&) -> std::unique_ptr<Model> { refuse(); },
      [](const csgan_gradient_step_args&) { refuse(); },
      [] { return std::string("built: no\nreason: " CSGAN_WHY_NO_CUDA "\n"); },
  };
  return backend;
}

}  // namespace csgan
