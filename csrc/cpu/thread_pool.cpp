#include "cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/aligned_array.h"
#include "core/threads.h"
#include "cpu/denormals.h"
#include "cpu/placement.h"

namespace csgan::cpu {

namespace {

// Waking a thread takes as long as a small layer, so a thread watches for a moment before it
// sleeps. Returns whether `ready` came true in that time.
template <class Ready, class Pause>
bool watch(Ready ready, Pause pause) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kPatience(100);
  for (const auto start = Clock::now(); !ready(); pause()) {
    if (Clock::now() - start > kPatience) return false;
  }
  return true;
}

}  // namespace

class ThreadPool::Crew {
 public:
  // Apart from the constructor, so that the destructor joins what has started if this throws.
  void start(size_t helpers) {
    threads_.reserve(helpers);
    placements_.resize(helpers);
    for (size_t thread = 1; thread <= helpers; ++thread) {
      threads_.push_back(start_thread([this, thread] { serve(thread); }));
    }
  }

  ~Crew() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void run(Tasks& tasks, size_t count) {
    tasks_ = &tasks;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    if (const size_t sleepers = sleepers_) wake(threads_.size() - sleepers, count - 1);
    work(0);

    const auto finished = [&] { return unfinished_ == 0; };
    if (watch(finished, [] {})) return;
    std::unique_lock lock(mutex_);
    caller_sleeps_ = true;
    while (!done_.wait_for(lock, std::chrono::milliseconds(5), finished)) {
      lock.unlock();
      tasks.idle();
      lock.lock();
    }
    caller_sleeps_ = false;
  }

 private:
  void wake(size_t awake, size_t wanted) {
    for (size_t helper = 0; awake < wanted && helper < threads_.size(); ++helper) {
      placements_[helper].avoid_caller(threads_[helper].native_handle());
    }
    for (; awake < std::min(wanted, threads_.size()); ++awake) notify(wake_);
  }

  // Passing through the mutex waits for a thread that has decided to sleep to do so.
  void notify(std::condition_variable& condition) {
    mutex_.lock();
    mutex_.unlock();
    condition.notify_one();
  }

  // Only a thread that holds a task reads tasks_ and count_, and the call lasts until it is done.
  void work(size_t thread) {
    for (size_t left; (left = unclaimed_) > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      tasks_->run(thread, count_ - left);
      if (--unfinished_ == 0 && caller_sleeps_) notify(done_);
    }
  }

  void serve(size_t thread) {
    const FlushDenormals flush;
    const auto wanted = [&] { return unclaimed_ > 0 || stopping_; };
    while (!stopping_) {
      work(thread);
      // Yielding gives the core to the caller, or to other work, if there are not cores for all.
      if (watch(wanted, std::this_thread::yield)) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!wanted()) wake_.wait(lock);
      --sleepers_;
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_, done_;
  std::vector<std::thread> threads_;
  std::vector<Placement> placements_;
  alignas(kCacheLine) Tasks* tasks_ = nullptr;
  size_t count_ = 0;
  std::atomic<size_t> unclaimed_{0}, unfinished_{0}, sleepers_{0};
  std::atomic<bool> caller_sleeps_{false}, stopping_{false};
};

ThreadPool::ThreadPool(size_t threads) : threads_(threads) { start(); }

ThreadPool::~ThreadPool() {
  if (forks_ != count_forks()) abandon();
}

void ThreadPool::run(Tasks& tasks, size_t count) {
  if (forks_ != count_forks()) {
    abandon();
    start();
  }
  crew_->run(tasks, count);
}

void ThreadPool::start() {
  crew_ = std::make_unique<Crew>();
  crew_->start(threads_ - 1);
  forks_ = count_forks();
}

// Joining the parent's threads, or destroying what they wait on, would hang.
void ThreadPool::abandon() { static_cast<void>(crew_.release()); }

}  // namespace csgan::cpu
