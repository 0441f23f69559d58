// Treats denormal numbers as zero within a scope: many processors are a hundred times slower on
// them.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace csgan::cpu {

// Also rounds to nearest and masks traps, and gives the thread back its own mode afterwards.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write(kMode); }
  ~FlushDenormals() { write(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

  // Runs the caller's own code in the caller's own mode.
  template <class Body>
  void suspended(Body body) const {
    write(saved_);
    body();
    write(kMode);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kMode = 0x9FC0;  // MXCSR's default, flush-to-zero, denormals-are-zero
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kMode = 1 << 24;  // FPCR's default, flush-to-zero
  static uint64_t read() {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "pycsgan runs on x86-64 and 64-bit Arm"
#endif

  const uint64_t saved_;
};

}  // namespace csgan::cpu
