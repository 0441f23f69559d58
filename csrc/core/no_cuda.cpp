// Takes the place of the CUDA back end in a build without it.
#include "core/backend.h"
#include "core/error.h"

namespace csgan {
namespace {

[[noreturn]] void refuse() {
  fail(CSGAN_ERROR_DEVICE,
       "this pycsgan was built without CUDA. Install the CUDA toolkit, put nvcc on PATH, and "
       "install pycsgan again");
}

}  // namespace

const Backend& cuda_backend() {
  static constexpr Backend backend = {
      [](const Program&, const csgan_model_options&) -> std::unique_ptr<Model> { refuse(); },
      [](const csgan_gradient_step_args&) { refuse(); },
      [] { return std::string("built: no\n"); },
  };
  return backend;
}

}  // namespace csgan
