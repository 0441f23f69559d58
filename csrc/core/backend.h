// What the C interface asks of a device. Arguments are checked before they get here.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "core/program.h"
#include "csgan.h"

namespace csgan {

// A checked csgan_batch of at least one frame.
//
// A frame with a reading that is not within +-kMaxReading gets CSGAN_FRAME_INVALID_INPUT, and NaN
// for its image, residual and history. Any other frame keeps the first status that it is given,
// and one that is still OK at the end with a non-finite image or residual gets
// CSGAN_FRAME_DIVERGED. Nothing that a frame holds affects another frame or a later call.
struct Job {
  size_t frames = 0;
  const float* readings = nullptr;
  float* images = nullptr;
  float* residuals = nullptr;  // this and the next three may be null
  int32_t* statuses = nullptr;
  float* history = nullptr;
  int (*interrupted)(void*) = nullptr;
  void* user = nullptr;
  int32_t loop_limit = std::numeric_limits<int32_t>::max();
};

class Context {
 public:
  virtual ~Context() = default;
  // Host memory. Returns false if it was interrupted.
  virtual bool decode(const Job& job) = 0;
  // Device memory.
  virtual void enqueue(const Job& job, void* stream) = 0;
  virtual const std::string& kernels() const = 0;
};

// The program outlives the model, and the model outlives its contexts.
class Model {
 public:
  virtual ~Model() = default;
  // The context has passed replay_test_frame on each of the ways in which it may run a job.
  virtual std::unique_ptr<Context> create_context(const csgan_context_options& options) const = 0;
};

struct Backend {
  std::unique_ptr<Model> (*create_model)(const Program&, const csgan_model_options&);
  void (*gradient_step)(const csgan_gradient_step_args&);
  std::string (*describe)();
};

const Backend& cpu_backend();
const Backend& cuda_backend();

}  // namespace csgan
