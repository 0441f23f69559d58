// A zeroed array that starts on a cache line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace csgan {

constexpr size_t kCacheLine = 64;

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

template <class T>
class AlignedArray {
 public:
  AlignedArray() = default;
  // calloc leaves large arrays untouched, so the workspace of an unused thread costs no memory.
  explicit AlignedArray(size_t size)
      : storage_(std::calloc(size + kCacheLine / sizeof(T), sizeof(T))), size_(size) {
    if (!storage_) throw std::bad_alloc();
  }

  T* data() const {
    return reinterpret_cast<T*>(round_up(reinterpret_cast<uintptr_t>(storage_.get()), kCacheLine));
  }
  size_t size() const { return size_; }

 private:
  struct Free {
    void operator()(void* pointer) const { std::free(pointer); }
  };
  std::unique_ptr<void, Free> storage_;
  size_t size_ = 0;
};

}  // namespace csgan
