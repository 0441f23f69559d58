// A zeroed array that starts on a cache line.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace csgan {

constexpr size_t kCacheLine = 64;
constexpr size_t kCacheLineFloats = kCacheLine / sizeof(float);

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

template <class T>
class AlignedArray {
 public:
  AlignedArray() = default;
  // calloc leaves large arrays untouched, so the workspace of an unused thread costs no memory.
  explicit AlignedArray(size_t size)
      : AlignedArray(std::calloc(size + kCacheLine / sizeof(T), sizeof(T)), 0, kCacheLine, size) {}

  // For weights, which are written whole and read through again and again. A large array asks for
  // huge pages, since the processor's prefetching stops at the end of each page.
  static AlignedArray streamed(size_t size) {
    constexpr size_t kHugePage = 2 << 20;
    if (size * sizeof(T) < kHugePage) return AlignedArray(size);
    const size_t bytes = size * sizeof(T) + kHugePage;
    void* const pages =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    AlignedArray array(pages == MAP_FAILED ? nullptr : pages, bytes, kHugePage, size);
#if defined(MADV_HUGEPAGE)
    madvise(array.data(), size * sizeof(T), MADV_HUGEPAGE);
#endif
    return array;
  }

  T* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  struct Free {
    size_t mapped;  // in bytes; zero for calloc's memory
    void operator()(void* pointer) const {
      mapped ? void(munmap(pointer, mapped)) : std::free(pointer);
    }
  };

  AlignedArray(void* storage, size_t mapped, size_t alignment, size_t size)
      : storage_(storage, Free{mapped}),
        data_(reinterpret_cast<T*>(round_up(reinterpret_cast<uintptr_t>(storage), alignment))),
        size_(size) {
    if (!storage) throw std::bad_alloc();
  }

  std::unique_ptr<void, Free> storage_{nullptr, Free{0}};
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace csgan
