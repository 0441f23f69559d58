#include "cpu/layer.h"

namespace csgan::cpu {

void finish_in_place(const Kernels& kernels, const Call& call, size_t size, size_t frame,
                     Range range) {
  if (is_identity(call.out)) return;
  Output out = call.out;
  for (size_t start = range.begin, phase = start ? start % call.period : 0; start < range.end;
       phase = 0) {
    const size_t offset = frame * frame_stride(size) + start;
    const size_t count = std::min(call.period - phase, range.end - start);
    if (out.bias) out.bias = call.out.bias + phase;
    kernels.finish(out, offset, out.dst + offset, nullptr, count);
    start += count;
  }
}

void finish_in_place(const Kernels& kernels, const Call& call, size_t size) {
  for (size_t frame = 0; frame < call.frames; ++frame)
    finish_in_place(kernels, call, size, frame, {0, size});
}

}  // namespace csgan::cpu
