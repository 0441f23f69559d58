// One thread's workspace, and the running of a group of frames in it.
#pragma once

#include <atomic>

#include "core/backend.h"
#include "cpu/plan.h"

namespace csgan::cpu {

// Carries an interrupt from the calling thread, which alone may ask the job, to the others.
class Interruption {
 public:
  explicit Interruption(const Job& job) : job_(job) {}
  bool raised() const { return raised_.load(std::memory_order_relaxed); }
  void poll() {
    if (job_.interrupted && !raised() && job_.interrupted(job_.user)) raised_ = true;
  }

 private:
  const Job& job_;
  std::atomic<bool> raised_{false};
};

class alignas(kCacheLine) Worker {
 public:
  Worker(const Plan& plan, bool is_caller);

  // Decodes frames [first, first + count) of the job; count is at most schedule.frames. A team, if
  // there is one, helps with each layer.
  void run(const Schedule& schedule, const Job& job, size_t first, size_t count,
           Interruption& interruption, const Team* team);

  float* scratch() const { return scratch_.data(); }

 private:
  float* buffer(int32_t index, size_t frame = 0) const;
  void load(const Job& job, size_t first, size_t count);
  void execute(const Step& step, size_t count, const Team* team);
  void exchange(const Instruction& instruction, const Job& job, size_t frame, size_t in_job,
                size_t snapshot) const;
  void copy_out(int32_t source, size_t frame, float* destination) const;
  void store(const Job& job, size_t first, size_t count);

  const Plan& plan_;
  const bool is_caller_;
  AlignedArray<float> workspace_, scratch_;
  AlignedArray<int32_t> statuses_;
  size_t capacity_ = 1;  // frames that the workspace is laid out for in this run
  double unpolled_work_ = 0;
};

}  // namespace csgan::cpu
