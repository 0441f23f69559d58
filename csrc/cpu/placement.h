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
  // Makes system calls only if the caller has moved. If the host has given the two threads cores of
  // their own, it leaves them be.
  void avoid_caller(pthread_t helper) {
    const int core = sched_getcpu();
    if (core == seen_ || core < 0) return;
    seen_ = core;
    cpu_set_t ours, theirs;
    if (sched_getaffinity(0, sizeof ours, &ours) ||
        pthread_getaffinity_np(helper, sizeof theirs, &theirs))
      return;
    if (avoided_ >= 0) CPU_SET(avoided_, &theirs);
    if (!CPU_EQUAL(&ours, &theirs) || CPU_COUNT(&ours) < 2) return;
    CPU_CLR(avoided_ = core, &theirs);
    pthread_setaffinity_np(helper, sizeof theirs, &theirs);
  }

 private:
  int seen_ = -1, avoided_ = -1;
#else
  void avoid_caller(pthread_t) {}
#endif
};

}  // namespace csgan::cpu
