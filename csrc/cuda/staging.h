// Pinned memory through which frames in host memory reach the GPU. The kernels read and write it
// across the bus themselves, once each way, which saves a lone frame two copy operations.
#pragma once

#include "core/backend.h"
#include "cuda/device_program.h"

namespace csgan::cuda {

// Frames [first, first + frames) of a job.
Batch slice(const Job& job, const FrameLayout& layout, size_t first, size_t frames);

class Staging {
 public:
  explicit Staging(const DeviceProgram& program);

  // How many frames of `job` it holds; at least one.
  size_t room(const Job& job) const;
  // Copies in the readings of `host`, and returns the batch for the GPU to run in its place.
  Batch load(const Batch& host);
  // Copies out the results of the last load, once `ready` has passed.
  void unload() const;
  cudaEvent_t ready() const { return ready_.get(); }

 private:
  size_t frame_floats(bool history, bool states) const;

  FrameLayout layout_;
  size_t capacity_;
  size_t floats_;
  PinnedMemory memory_;
  Event ready_ = make_event();
  Batch host_{};
  Batch pinned_{};
};

}  // namespace csgan::cuda
