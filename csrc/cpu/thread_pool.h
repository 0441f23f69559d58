// Threads that claim tasks from a counter. The caller waits only for tasks that have been claimed,
// so a thread that the system has not scheduled delays nobody.
#pragma once

#include <cstddef>
#include <memory>

namespace csgan::cpu {

class Tasks {
 public:
  // Thread 0 is the caller's. The others flush denormals.
  virtual void run(size_t thread, size_t task) = 0;
  // Called on the caller's thread every few milliseconds while it waits for the others.
  virtual void idle() {}

 protected:
  ~Tasks() = default;
};

// Serves one call at a time. In a forked child, where its threads are gone, it starts new ones.
class ThreadPool {
 public:
  explicit ThreadPool(size_t threads);  // the caller's included
  ~ThreadPool();

  void run(Tasks& tasks, size_t count);

 private:
  class Crew;
  void start();
  void abandon();

  const size_t threads_;
  std::unique_ptr<Crew> crew_;
  unsigned forks_ = 0;  // of the process, when the crew started
};

}  // namespace csgan::cpu
