// An instruction made ready for the CPU: its weights packed and its addresses worked out.
#pragma once

#include <algorithm>
#include <memory>

#include "core/memory_plan.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace csgan::cpu {

struct Range {
  size_t begin, end;
  size_t size() const { return end - begin; }
};

// One of `parts` nearly equal parts of [0, total), which are cut at multiples of `unit`.
inline Range share_of(size_t total, size_t unit, size_t part, size_t parts) {
  if (parts == 1) return {0, total};
  const size_t units = divide_up(total, unit);
  return {units * part / parts * unit, std::min(total, units * (part + 1) / parts * unit)};
}

// The threads that work together on one group of frames.
struct Team {
  ThreadPool& pool;
  std::vector<float*> scratches;  // one for each thread
};

// One run on a group of frames. Each pointer is to the first frame of its buffer.
struct Call {
  size_t frames;
  const float* src;
  float* aux[3];
  Output out;
  size_t period;  // out.bias has been repeated to this length, a multiple of its own
  float* scratch;
  int32_t* statuses;
  // How many threads the work is worth. A layer's results must not depend on it.
  size_t parts = 1;
  const Team* team = nullptr;

  // Calls body(task, scratch) for each task, perhaps at once. Each thread has its own scratch, and
  // the caller's is this call's.
  template <class Body>
  void share(size_t count, Body body) const {
    struct Shared final : Tasks {
      const Call& call;
      Body& body;
      Shared(const Call& shared_call, Body& shared_body) : call(shared_call), body(shared_body) {}
      void run(size_t thread, size_t task) override {
        body(task, thread ? call.team->scratches[thread] : call.scratch);
      }
    } tasks(*this, body);
    if (parts > 1 && count > 1) return team->pool.run(tasks, count);
    for (size_t task = 0; task < count; ++task) tasks.run(0, task);
  }

  // Calls body(range, scratch) for the parts of [0, total) that are not empty.
  template <class Body>
  void share_range(size_t total, size_t unit, Body body) const {
    const size_t count = parts == 1 ? 1 : std::min(parts, divide_up(total, unit));
    share(count, [&](size_t part, float* own) { body(share_of(total, unit, part, count), own); });
  }

  // For use inside a task.
  Call alone(float* own_scratch) const {
    Call call = *this;
    call.scratch = own_scratch;
    call.parts = 1;
    return call;
  }
};

// Immutable, and shared by threads and by instructions that differ only in buffers and epilogue.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void run(const Call& call) const = 0;
  // Floats of Call::scratch that it needs for up to `frames` frames.
  virtual size_t scratch_size(size_t /*frames*/) const { return 0; }
};

// The epilogue of src * weight, over `range` of some frames that are `size` long. Either may be
// null, as for Kernels::finish. The weight repeats as the bias does.
void finish_from(const Kernels& kernels, const Call& call, const float* src, const float* weight,
                 size_t size, Range frames, Range range);
// The epilogue as a pass of its own, for the layers that do not fuse it: likewise, or over all of
// every frame.
void finish_in_place(const Kernels& kernels, const Call& call, size_t size, Range frames,
                     Range range);
void finish_in_place(const Kernels& kernels, const Call& call, size_t size);

}  // namespace csgan::cpu
