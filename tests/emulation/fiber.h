// A function with a stack of its own, which the sanitizers know about. ThreadSanitizer sees each
// fiber as a thread, with no order between them but what `release` and `acquire` add.
#pragma once

#include <cstddef>

namespace emulation {

class Fiber {
 public:
  // `entry` never returns.
  explicit Fiber(void (*entry)());
  // Runs it until it calls suspend.
  void resume();
  static void suspend();

 private:
  struct Stack {
    void* registers[5];  // for __builtin_setjmp
    const void* bottom;
    size_t size;
    void* tsan_fiber;
  };

  static void start();
  static void jump(Stack& from, Stack& to, bool first_time);

  static Fiber* running_;
  static Stack scheduler_;
  void (*entry_)();
  Stack stack_{};
  bool started_ = false;
};

void release(void* token);
void acquire(void* token);

}  // namespace emulation
