#include "cpu/matrix_layers.h"

#include <algorithm>

namespace csgan::cpu {
namespace {

constexpr size_t kRowUnit = 8;  // a whole number of any tile's rows

bool is_bound_by_fetching(const DataStep& step) {
  constexpr size_t kMostFrames = 4, kCachedEntries = 64 * 1024;
  return step.correction == step.matrix && step.frames <= kMostFrames &&
         step.readings * step.pixels > kCachedEntries;
}

bool streams(const DataStep& step) { return is_bound_by_fetching(step) && step.alone; }

// The second half should find its rows in a cache. Each turn also reads and writes every frame, so
// many frames take longer turns, whose rows wait in L3.
size_t rows_per_turn(const DataStep& step) {
  constexpr size_t kEntriesInL3 = 384 * 1024;
  if (step.correction != step.matrix) return step.readings;
  return round_up(is_bound_by_fetching(step) ? 1 : divide_up(kEntriesInL3, step.pixels), kRowUnit);
}

void find_misfit(const Kernels& kernels, const DataStep& step, Range rows) {
  kernels.project({step.matrix + rows.begin * step.pixels, rows.size(), step.pixels},
                  {step.x, step.frames, step.pixel_stride}, step.pixels,
                  {step.misfit + rows.begin, step.frames, step.reading_stride});
  for (size_t frame = 0; frame < step.frames; ++frame) {
    const size_t start = frame * step.reading_stride;
    for (size_t index = start + rows.begin; index < start + rows.end; ++index) {
      step.misfit[index] = step.y[index] - step.misfit[index];
    }
  }
}

// Adds the terms of some rows, to x if they are the first. However the rows and columns are cut up,
// the same terms are added in the same order.
void correct(const Kernels& kernels, const DataStep& step, Range rows, Range columns) {
  kernels.combine(
      {step.correction + rows.begin * step.pixels + columns.begin, rows.size(), step.pixels},
      {step.misfit + rows.begin, step.frames, step.reading_stride}, columns.size(), step.scale,
      (rows.begin == 0 ? step.x : step.out) + columns.begin,
      {step.out + columns.begin, step.frames, step.pixel_stride});
}

// Both halves for some rows of one frame, which are added to `sum`. The L2 of a core with AVX-512
// holds kRowsAtOnce rows, and there the halves are faster taking turns than overlapped.
void stream(const Kernels& kernels, const DataStep& step, Range rows, float* sum) {
  const size_t count = kernels.lanes < 16 ? rows.size() / kStreamRows * kStreamRows : 0;
  if (count > 0) {
    kernels.stream_step({step.matrix + rows.begin * step.pixels, count, step.pixels}, step.pixels,
                        step.x, step.y + rows.begin, step.scale, step.misfit + rows.begin, sum);
  }
  for (size_t first = rows.begin + count; first < rows.end; first += kRowsAtOnce) {
    const Range block = {first, std::min(first + kRowsAtOnce, rows.end)};
    find_misfit(kernels, step, block);
    kernels.combine({step.matrix + first * step.pixels, block.size(), step.pixels},
                    {step.misfit + first, 1, 0}, step.pixels, step.scale, sum, {sum, 1, 0});
  }
}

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
        rows_(program.constants[instruction.weight].size / length_),
        short_stride_(frame_stride(rows_)),
        long_stride_(frame_stride(length_)),
        slices_(std::clamp<size_t>(rows_ / 48, 1, kMostSlices)) {}

  size_t scratch_size(size_t frames) const override {
    return op_ == Op::kDataStep ? frames * short_stride_ + alone_ * slices_ * long_stride_ : 0;
  }

  void run(const Call& call) const override {
    op_ == Op::kDataStep ? run_step(call)
    : op_ == Op::kDense  ? run_dense(call)
                         : run_transposed(call);
  }

 private:
  static constexpr size_t kMostSlices = 16;

  void run_dense(const Call& call) const {
    call.share_range(rows_, kRowUnit, [&](Range rows, float*) {
      kernels_.project({matrix_ + rows.begin * length_, rows.size(), length_},
                       {call.src, call.frames, long_stride_}, length_,
                       {call.out.dst + rows.begin, call.frames, short_stride_});
    });
    finish_in_place(kernels_, call, rows_);
  }

  void run_transposed(const Call& call) const {
    call.share_range(length_, kCacheLineFloats, [&](Range columns, float*) {
      kernels_.combine({matrix_ + columns.begin, rows_, length_},
                       {call.src, call.frames, short_stride_}, columns.size(), 1, nullptr,
                       {call.out.dst + columns.begin, call.frames, long_stride_});
    });
    finish_in_place(kernels_, call, length_);
  }

  void run_step(const Call& call) const {
    const DataStep step = {call.frames,
                           rows_,
                           length_,
                           matrix_,
                           correction_,
                           call.out.scale,
                           short_stride_,
                           long_stride_,
                           call.src,
                           call.aux[0],
                           call.aux[1] ? call.aux[1] : call.scratch,
                           call.out.dst,
                           alone_};
    if (streams(step)) return run_slices(call, step);
    if (call.parts == 1) return run_data_step(kernels_, step);
    call.share_range(rows_, kRowUnit,
                     [&](Range rows, float*) { find_misfit(kernels_, step, rows); });
    call.share_range(length_, kCacheLineFloats,
                     [&](Range columns, float*) { correct(kernels_, step, {0, rows_}, columns); });
  }

  // Each slice of the rows has a sum of its own, however many threads there are.
  void run_slices(const Call& call, const DataStep& step) const {
    float* const sums = call.scratch + short_stride_;
    call.share(slices_, [&](size_t slice, float*) {
      std::fill_n(sums + slice * long_stride_, length_, 0.0f);
      stream(kernels_, step, share_of(rows_, kRowUnit, slice, slices_),
             sums + slice * long_stride_);
    });
    float ones[kMostSlices];
    std::fill_n(ones, slices_, 1.0f);
    kernels_.combine({sums, slices_, long_stride_}, {ones, 1, 0}, length_, 1, step.x,
                     {step.out, 1, 0});
  }

  const Kernels& kernels_;
  const bool alone_;
  const Op op_;
  const float* const matrix_;
  const float* const correction_;
  const size_t length_, rows_;
  const size_t short_stride_, long_stride_;
  const size_t slices_;
};

}  // namespace

void run_data_step(const Kernels& kernels, const DataStep& step) {
  if (streams(step)) {
    std::copy_n(step.x, step.pixels, step.out);
    return stream(kernels, step, {0, step.readings}, step.out);
  }
  const size_t block = rows_per_turn(step);
  for (size_t first = 0; first < step.readings; first += block) {
    const Range rows = {first, std::min(first + block, step.readings)};
    find_misfit(kernels, step, rows);
    correct(kernels, step, rows, {0, step.pixels});
  }
}

std::unique_ptr<Layer> make_matrix_layer(const Kernels& kernels, const Program& program,
                                         const Instruction& instruction, bool alone) {
  return std::make_unique<MatrixLayer>(kernels, program, instruction, alone);
}

}  // namespace csgan::cpu
