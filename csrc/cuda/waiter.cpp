#include "cuda/waiter.h"

#include <thread>

namespace csgan::cuda {
namespace {

// A short wait spins, for the sake of its latency. A longer one sleeps between looks.
constexpr std::chrono::milliseconds kSpinTime{2};
constexpr std::chrono::microseconds kSleepTime{50};
constexpr std::chrono::milliseconds kPollInterval{5};

}  // namespace

void Waiter::start(const Job& job) {
  ask_ = job.interrupted;
  user_ = job.user;
  mark_count_ = 0;
  last_poll_ = Clock::now();
  set_stop(false);
}

void Waiter::set_stop(bool stop) {
  interrupted_ = stop;
  *static_cast<volatile int32_t*>(stop_.get()) = stop;
}

void Waiter::poll(Clock::time_point now) {
  if (now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  if (ask_(user_)) set_stop(true);
}

void Waiter::wait(cudaEvent_t event) {
  if (!ask_) return CSGAN_CUDA_CHECK(cudaEventSynchronize(event));
  for (const Clock::time_point start = Clock::now();;) {
    const Clock::time_point now = Clock::now();
    if (!interrupted_) poll(now);
    if (interrupted_) return;
    const cudaError_t result = cudaEventQuery(event);
    if (result != cudaErrorNotReady) return check(result, "cudaEventQuery");
    if (now - start > kSpinTime) std::this_thread::sleep_for(kSleepTime);
  }
}

void Waiter::pace(cudaStream_t stream) {
  CSGAN_CUDA_CHECK(cudaEventRecord(marks_[mark_count_ % 2].get(), stream));
  if (mark_count_++ > 0) wait(marks_[mark_count_ % 2].get());
}

}  // namespace csgan::cuda
