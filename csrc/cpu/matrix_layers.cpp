#include "cpu/matrix_layers.h"

#include <algorithm>

namespace csgan::cpu {
namespace {

class MatrixLayer final : public Layer {
 public:
  MatrixLayer(const Kernels& kernels, const Program& program, const Instruction& instruction,
              bool alone)
      : kernels_(kernels),
        alone_(alone),
        op_(instruction.op),
        matrix_(program.floats(instruction.weight)),
        correction_(program.floats(instruction.table)),
        length_(program.buffers[op_ == Op::kDenseTransposed ? instruction.dst : instruction.src]),
        rows_(program.constants[instruction.weight].size / length_) {}

  size_t scratch_size(size_t frames) const override { return frames * frame_stride(rows_); }

  void run(const Call& call) const override {
    const size_t frames = call.frames;
    const size_t short_stride = frame_stride(rows_), long_stride = frame_stride(length_);
    const Strided<const float> matrix = {matrix_, rows_, length_};
    if (op_ == Op::kDataStep) {
      run_data_step(kernels_,
                    {frames, rows_, length_, matrix_, correction_, call.out.scale, short_stride,
                     long_stride, call.src, call.aux[0], call.scratch, call.out.dst, alone_});
    } else if (op_ == Op::kDense) {
      kernels_.project(matrix, {call.src, frames, long_stride}, length_,
                       {call.out.dst, frames, short_stride});
      finish_in_place(kernels_, call, rows_);
    } else {
      // Last rows first: a backward pass then starts on those that the forward pass left in L2.
      constexpr size_t kBlockRows = 64;
      for (size_t end = rows_, first; end > 0; end = first) {
        first = (end - 1) / kBlockRows * kBlockRows;
        kernels_.combine({matrix_ + first * length_, end - first, length_},
                         {call.src + first, frames, short_stride}, length_, 1,
                         end == rows_ ? nullptr : call.out.dst,
                         {call.out.dst, frames, long_stride});
      }
      finish_in_place(kernels_, call, length_);
    }
  }

 private:
  const Kernels& kernels_;
  const bool alone_;
  const Op op_;
  const float* const matrix_;
  const float* const correction_;
  const size_t length_, rows_;
};

}  // namespace

void run_data_step(const Kernels& kernels, const DataStep& step) {
  // With few frames the time goes on fetching A. Taking eight rows through both halves of the step
  // while they are in the cache fetches it once, and adds up the same terms in the same order.
  constexpr size_t kFusedRows = 8, kFusedFrames = 4, kCachedEntries = 64 * 1024;
  const bool fused = step.correction == step.matrix && step.frames <= kFusedFrames &&
                     step.readings * step.pixels > kCachedEntries;
  const size_t block = fused ? kFusedRows : step.readings;
  // Streaming pays only for a matrix that comes from main memory.
  constexpr size_t kLeastStreamedEntries = 2 << 20;
  const bool streams = fused && step.alone && step.readings * step.pixels > kLeastStreamedEntries;
  const size_t streamed = streams ? step.readings / kStreamRows * kStreamRows : 0;
  if (streamed) {
    std::copy_n(step.x, step.pixels, step.out);
    kernels.stream_step({step.matrix, streamed, step.pixels}, step.pixels, step.x, step.y,
                        step.scale, step.misfit, step.out);
  }
  for (size_t first = streamed; first < step.readings; first += block) {
    const size_t rows = std::min(block, step.readings - first), corner = first * step.pixels;
    kernels.project({step.matrix + corner, rows, step.pixels},
                    {step.x, step.frames, step.pixel_stride}, step.pixels,
                    {step.misfit + first, step.frames, step.reading_stride});
    for (size_t frame = 0; frame < step.frames; ++frame) {
      const size_t start = frame * step.reading_stride + first;
      for (size_t index = start; index < start + rows; ++index) {
        step.misfit[index] = step.y[index] - step.misfit[index];
      }
    }
    kernels.combine({step.correction + corner, rows, step.pixels},
                    {step.misfit + first, step.frames, step.reading_stride}, step.pixels,
                    step.scale, first == 0 ? step.x : step.out,
                    {step.out, step.frames, step.pixel_stride});
  }
}

std::unique_ptr<Layer> make_matrix_layer(const Kernels& kernels, const Program& program,
                                         const Instruction& instruction, bool alone) {
  return std::make_unique<MatrixLayer>(kernels, program, instruction, alone);
}

}  // namespace csgan::cpu
