#include "core/threads.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <system_error>

#include "core/error.h"

namespace csgan {
namespace {

// A new thread inherits the mask of the one that starts it.
class BlockSignals {
 public:
  BlockSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    // These belong to the thread that causes them, and crash handlers and profilers need them.
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
      sigdelset(&blocked, own);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &saved_);
  }
  ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_;
};

}  // namespace

std::thread start_thread(std::function<void()> body) {
  const BlockSignals blocked;
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error& error) {
    fail(CSGAN_ERROR_MEMORY, "cannot start a thread: ", error.what());
  }
}

unsigned count_forks() {
  static std::atomic<unsigned> forks{0};
  // A throw leaves the static to be tried again.
  [[maybe_unused]] static const bool registered = [] {
    if (pthread_atfork(nullptr, nullptr, [] { ++forks; }) != 0) throw std::bad_alloc();
    return true;
  }();
  return forks.load(std::memory_order_relaxed);
}

}  // namespace csgan
