#include "cuda/staging.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace csgan::cuda {
namespace {

// Histories and states are long and seldom wanted, so they may go in smaller batches (16 MB).
constexpr size_t kExtraFloats = size_t{4} << 20;

template <class Value>
Value* advance(Value* array, size_t count) {
  return array ? array + count : nullptr;
}

template <class Value>
void copy_out(const Value* from, size_t count, Value* to) {
  if (to) std::copy_n(from, count, to);
}

}  // namespace

Batch slice(const Job& job, const FrameLayout& layout, size_t first, size_t frames) {
  return {job.readings.from(first * layout.reading_count),
          job.images + first * layout.pixel_count,
          advance(job.residuals, first),
          advance(job.statuses, first),
          advance(job.history, first * layout.snapshots * layout.pixel_count),
          advance(job.previous_state, first * layout.state_size),
          advance(job.next_state, first * layout.state_size),
          uint32_t(frames),
          job.loop_limit};
}

Staging::Staging(const DeviceProgram& program)
    : layout_(program.layout),
      capacity_(program.capacities.back()),
      floats_(std::max({capacity_ * frame_floats(false, false), frame_floats(true, true),
                        std::min(capacity_ * frame_floats(true, true), kExtraFloats)})),
      memory_(allocate_pinned(floats_ * sizeof(float))) {}

// A reading has the room of a double.
size_t Staging::frame_floats(bool history, bool states) const {
  return size_t{2} * (1 + layout_.reading_count + (states ? layout_.state_size : 0)) +
         layout_.pixel_count * (history ? 1 + layout_.snapshots : 1);
}

size_t Staging::room(const Job& job) const {
  const bool states = job.previous_state || job.next_state;
  return std::min(capacity_, floats_ / frame_floats(job.history != nullptr, states));
}

Batch Staging::load(const Batch& host) {
  const size_t frames = host.frames;
  float* next = static_cast<float*>(memory_.get());
  const auto take = [&](size_t per_frame) {
    return std::exchange(next, next + frames * per_frame);
  };
  host_ = pinned_ = host;
  pinned_.readings.data = std::memcpy(take(size_t{2} * layout_.reading_count), host.readings.data,
                                      host.readings.bytes(frames * layout_.reading_count));
  pinned_.images = take(layout_.pixel_count);
  pinned_.residuals = take(1);
  pinned_.statuses = reinterpret_cast<int32_t*>(take(1));
  if (host.history) pinned_.history = take(layout_.snapshots * layout_.pixel_count);
  if (host.next_state) pinned_.next_state = take(layout_.state_size);
  if (host.previous_state) {
    std::copy_n(host.previous_state, frames * layout_.state_size, next);
    pinned_.previous_state = take(layout_.state_size);
  }
  return pinned_;
}

void Staging::unload() const {
  const size_t frames = host_.frames;
  copy_out(pinned_.images, frames * layout_.pixel_count, host_.images);
  copy_out(pinned_.residuals, frames, host_.residuals);
  copy_out(pinned_.statuses, frames, host_.statuses);
  copy_out(pinned_.history, frames * layout_.snapshots * layout_.pixel_count, host_.history);
  copy_out(pinned_.next_state, frames * layout_.state_size, host_.next_state);
}

}  // namespace csgan::cuda
