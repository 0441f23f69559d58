#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "machine.h"

// Each of these is null unless its sanitizer is linked in.
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom, size_t*);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_release(void* token);
[[gnu::weak]] void __tsan_acquire(void* token);
}
#pragma GCC visibility pop

namespace emulation {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kSwitchWithoutOrder = 1;

// swapcontext makes a system call each time, so it is used only to get onto a new stack.
[[gnu::noinline]] void enter(const void* bottom, void (*start)()) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = const_cast<void*>(bottom);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, start, 0);
  setcontext(&context);
}

[[gnu::noinline]] void restore(void** registers) { __builtin_longjmp(registers, 1); }

}  // namespace

Fiber* Fiber::running_;
Fiber::Stack Fiber::scheduler_;

Fiber::Fiber(void (*entry)()) : entry_(entry) {
  stack_.size = kStackBytes;
  stack_.bottom =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack_.bottom == MAP_FAILED) fault("no memory for a fiber");
  if (__tsan_create_fiber) stack_.tsan_fiber = __tsan_create_fiber(0);
}

void Fiber::start() {
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(nullptr, &scheduler_.bottom, &scheduler_.size);
  }
  running_->entry_();
}

[[gnu::noinline]] void Fiber::jump(Stack& from, Stack& to, bool first_time) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber) {
    __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.size);
  }
  if (__tsan_switch_to_fiber) {
    from.tsan_fiber = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to.tsan_fiber, kSwitchWithoutOrder);
  }
  if (__builtin_setjmp(from.registers) == 0) {
    if (first_time) enter(to.bottom, start);
    restore(to.registers);
  }
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(fake_stack, &to.bottom, &to.size);
  }
}

void Fiber::resume() {
  running_ = this;
  const bool first_time = !started_;
  started_ = true;
  jump(scheduler_, stack_, first_time);
}

void Fiber::suspend() { jump(running_->stack_, scheduler_, false); }

void release(void* token) {
  if (__tsan_release) __tsan_release(token);
}

void acquire(void* token) {
  if (__tsan_acquire) __tsan_acquire(token);
}

}  // namespace emulation
