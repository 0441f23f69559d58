#include "cpu/layer.h"

namespace csgan::cpu {

void finish_from(const Kernels& kernels, const Call& call, const float* src, const float* weight,
                 size_t size, Range frames, Range range) {
  // Short frames share a call of the kernel. Long ones are read in order.
  const size_t stride = frame_stride(size), together = size <= call.period ? frames.size() : 1;
  Output out = call.out;
  for (size_t frame = frames.begin; frame < frames.end; frame += together) {
    for (size_t start = range.begin, phase = start ? start % call.period : 0; start < range.end;
         phase = 0) {
      int32_t targets[kMaxGroup];
      for (size_t row = 0; row < together; ++row)
        targets[row] = int32_t((frame + row) * stride + start);
      const size_t count = std::min(call.period - phase, range.end - start);
      if (out.bias) out.bias = call.out.bias + phase;
      kernels.finish(out, {src ? src + frame * stride + start : nullptr, together, stride},
                     weight ? weight + phase : nullptr, targets, 0, count);
      start += count;
    }
  }
}

void finish_in_place(const Kernels& kernels, const Call& call, size_t size, Range frames,
                     Range range) {
  if (!is_identity(call.out))
    finish_from(kernels, call, call.out.dst, nullptr, size, frames, range);
}

void finish_in_place(const Kernels& kernels, const Call& call, size_t size) {
  finish_in_place(kernels, call, size, {0, call.frames}, {0, size});
}

}  // namespace csgan::cpu
