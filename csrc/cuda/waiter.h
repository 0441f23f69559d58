// Waits for the GPU in a way that the caller can interrupt.
#pragma once

#include <chrono>

#include "core/backend.h"
#include "cuda/runtime.h"

namespace csgan::cuda {

class Waiter {
 public:
  // No work that was given stop_flag() may still be running.
  void start(const Job& job);
  bool interrupted() const { return interrupted_; }
  // In pinned memory; non-zero once the job is interrupted.
  const int32_t* stop_flag() const { return static_cast<const int32_t*>(stop_.get()); }

  // Returns when `event` has passed, or sooner if the job is interrupted.
  void wait(cudaEvent_t event);
  // Waits for what `stream` held at the previous call. Called between pieces of work, it keeps one
  // piece queued behind the running one: the GPU stays busy, yet has little to finish on Ctrl-C.
  void pace(cudaStream_t stream);

 private:
  using Clock = std::chrono::steady_clock;

  void poll(Clock::time_point now);
  void set_stop(bool stop);

  PinnedMemory stop_ = allocate_pinned(sizeof(int32_t));
  Event marks_[2] = {make_event(), make_event()};
  size_t mark_count_ = 0;
  int (*ask_)(void*) = nullptr;
  void* user_ = nullptr;
  bool interrupted_ = false;
  Clock::time_point last_poll_;
};

}  // namespace csgan::cuda
