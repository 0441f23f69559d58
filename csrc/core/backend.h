// What the C interface asks of a device. Arguments are checked before they get here.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "core/program.h"
#include "core/readings.h"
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
  Readings readings{};
  float* images = nullptr;
  float* residuals = nullptr;  // this and the pointers after it may be null
  int32_t* statuses = nullptr;
  float* history = nullptr;
  const float* previous_state = nullptr;  // both have Program::state_size for each frame
  float* next_state = nullptr;
  int (*interrupted)(void*) = nullptr;
  void* user = nullptr;
  int32_t loop_limit = std::numeric_limits<int32_t>::max();
};

// Takes several jobs at once, so that a device can overlap them. They run in order. Their states
// are the pipeline's own, they have residuals and statuses but no history, and the rest of their
// arrays are in host memory.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
  // How many jobs may be started and not yet finished.
  virtual size_t depth() const = 0;
  // Two states, 0 and 1, each for one frame.
  virtual float* state(size_t which) const = 0;
  virtual void start(const Job& job) = 0;
  // Takes the oldest job, and returns when its outputs are written or it is interrupted.
  virtual void finish(const Job& job) = 0;
};

class Context {
 public:
  virtual ~Context() = default;
  // Host memory. Returns false if it was interrupted.
  virtual bool decode(const Job& job) = 0;
  // Device memory. The CPU has none, and is never asked.
  virtual void enqueue(const Job&, void* /*stream*/) {}
  // For jobs of up to `frames`. It must not outlive the context, which then serves it alone.
  virtual std::unique_ptr<Pipeline> create_pipeline(size_t frames) = 0;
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
