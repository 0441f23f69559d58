// A way of running a program on batches up to some size.
#pragma once

#include "cuda/steps.h"
#include "cuda/waiter.h"

namespace csgan::cuda {

struct Submission {
  cudaStream_t stream;
  bool capturing = false;    // the caller is capturing `stream` into a graph of its own
  Waiter* waiter = nullptr;  // set if the call can be interrupted; without it nothing waits
};

class Path {
 public:
  virtual ~Path() = default;
  virtual void run(const Batch& batch, const Submission& submission) const = 0;
};

}  // namespace csgan::cuda
