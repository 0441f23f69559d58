// Keeps a helper thread off the caller's core. Linux often wakes a thread on the core of the one
// that woke it, above all in a virtual machine, and leaves both there for longer than a frame
// takes.
#pragma once

#include <pthread.h>
#include <sched.h>

namespace csgan::cpu {

class Placement {
 public:
#if defined(__linux__)
  // Makes system calls only if the caller has moved. It never takes away the last core. It follows
  // the host's changes to the helper's cores, except one that leaves just those that it had.
  void avoid_caller(pthread_t helper) {
    const int core = sched_getcpu();
    cpu_set_t now;
    if (core == avoided_ || core < 0 || pthread_getaffinity_np(helper, sizeof now, &now)) return;
    if (!CPU_EQUAL(&now, &narrowed_)) allowed_ = now;
    avoided_ = core;
    narrowed_ = allowed_;
    if (CPU_COUNT(&allowed_) > 1) CPU_CLR(core, &narrowed_);
    pthread_setaffinity_np(helper, sizeof narrowed_, &narrowed_);
  }

 private:
  int avoided_ = -1;
  cpu_set_t allowed_{}, narrowed_{};
#else
  void avoid_caller(pthread_t) {}
#endif
};

}  // namespace csgan::cpu
