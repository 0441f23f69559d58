#include "cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/threads.h"

namespace csgan::cpu {

class ThreadPool::Crew {
 public:
  // Apart from the constructor, so that the destructor joins what has started if this throws.
  void start(size_t helpers) {
    threads_.reserve(helpers);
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
    const size_t helpers = std::min(threads_.size(), count - 1);
    std::unique_lock lock(mutex_);
    tasks_ = &tasks;
    count_ = count;
    next_ = 0;
    vacancies_ = helpers;
    lock.unlock();
    for (size_t helper = 0; helper < helpers; ++helper) wake_.notify_one();
    work(0);

    lock.lock();
    vacancies_ = 0;
    while (!done_.wait_for(lock, std::chrono::milliseconds(5), [&] { return busy_ == 0; })) {
      lock.unlock();
      tasks.idle();
      lock.lock();
    }
  }

 private:
  void work(size_t thread) {
    for (size_t task; (task = next_.fetch_add(1)) < count_;) tasks_->run(thread, task);
  }

  void serve(size_t thread) {
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return stopping_ || vacancies_ > 0; });
      if (stopping_) return;
      --vacancies_;
      ++busy_;
      lock.unlock();
      work(thread);
      lock.lock();
      if (--busy_ == 0) done_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_, done_;
  Tasks* tasks_ = nullptr;
  size_t count_ = 0, vacancies_ = 0, busy_ = 0;
  bool stopping_ = false;
  std::atomic<size_t> next_{0};
  std::vector<std::thread> threads_;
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
