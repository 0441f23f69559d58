#include "cuda/staging.h"

#include <algorithm>

namespace csgan::cuda {
namespace {

// Histories are long and seldom wanted, so they may go through in smaller batches (16 MB).
constexpr size_t kHistoryFloats = size_t{4} << 20;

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
  return {job.readings + first * layout.reading_count,
          job.images + first * layout.pixel_count,
          advance(job.residuals, first),
          advance(job.statuses, first),
          advance(job.history, first * layout.snapshots * layout.pixel_count),
          uint32_t(frames),
          job.loop_limit};
}

Staging::Staging(const DeviceProgram& program)
    : layout_(program.layout),
      capacity_(program.capacities.back()),
      floats_(std::max({capacity_ * frame_floats(false), frame_floats(true),
                        std::min(capacity_ * frame_floats(true), kHistoryFloats)})),
      memory_(allocate_pinned(floats_ * sizeof(float))) {}

size_t Staging::frame_floats(bool history) const {
  return layout_.reading_count + layout_.pixel_count * (history ? 1 + layout_.snapshots : 1) + 2;
}

size_t Staging::room(const Job& job) const {
  return std::min(capacity_, floats_ / frame_floats(job.history != nullptr));
}

Batch Staging::load(const Batch& host) {
  const size_t frames = host.frames;
  host_ = pinned_ = host;
  pinned_.images = static_cast<float*>(memory_.get());
  float* readings = pinned_.images + frames * layout_.pixel_count;
  pinned_.readings = readings;
  pinned_.residuals = std::copy_n(host.readings, frames * layout_.reading_count, readings);
  pinned_.statuses = reinterpret_cast<int32_t*>(pinned_.residuals + frames);
  if (host.history) pinned_.history = pinned_.residuals + 2 * frames;
  return pinned_;
}

void Staging::unload() const {
  const size_t frames = host_.frames;
  copy_out(pinned_.images, frames * layout_.pixel_count, host_.images);
  copy_out(pinned_.residuals, frames, host_.residuals);
  copy_out(pinned_.statuses, frames, host_.statuses);
  copy_out(pinned_.history, frames * layout_.snapshots * layout_.pixel_count, host_.history);
}

}  // namespace csgan::cuda
