#include "cpu/direct_layer.h"

#include "core/error.h"
#include "core/size_limits.h"

namespace csgan::cpu {
namespace {

struct Tap {
  int32_t index;   // in the kernel
  int32_t offset;  // in src
};

// Outputs that share their taps: output first + j * out_step reads src at j * in_step + offset.
// A convolution has one phase. A transposed one has a phase for each remainder of its stride, and
// so never multiplies by the zeros between its inputs.
struct AxisPhase {
  int32_t first, out_step, count, in_step;
  std::vector<Tap> taps;  // by offset; those that only ever see padding are left out
};

struct AxisPlan {
  std::vector<AxisPhase> phases;
  int32_t before = 0, padded;  // zeros in front of src, and its length with all of its zeros
  int32_t reach = 1;           // the padded positions that one output of every phase reads
  double taps = 0;             // summed over the outputs

  AxisPlan(const Axis& axis, bool transposed) {
    const int32_t count = transposed ? std::min(axis.stride, axis.dst) : 1;
    for (int32_t first = 0; first < count; ++first) {
      phases.push_back(
          transposed
              ? AxisPhase{first, axis.stride, ceil_divide(axis.dst - first, axis.stride), 1, {}}
              : AxisPhase{0, 1, axis.dst, axis.stride, {}});
    }
    int32_t end = axis.src;
    for (int32_t step = 0; step < axis.kernel; ++step) {
      const int32_t index = transposed ? axis.kernel - 1 - step : step;
      const int32_t shift = index * axis.dilation - axis.padding;
      const int32_t offset = transposed ? -floor_divide(shift, axis.stride) : shift;
      const int32_t first = transposed ? shift + offset * axis.stride : 0;
      if (first >= count) continue;
      AxisPhase& phase = phases[first];
      const int32_t last = offset + (phase.count - 1) * phase.in_step;
      if (last < 0 || offset >= axis.src) continue;
      phase.taps.push_back({index, offset});
      before = std::max(before, -offset);
      end = std::max(end, last + 1);
      taps += phase.count;
    }
    padded = before + end;
    for (const AxisPhase& phase : phases) {
      if (!phase.taps.empty()) reach = std::max(reach, before + phase.taps.back().offset + 1);
    }
  }

  // The padded positions that `count` outputs of every phase read.
  size_t span(size_t count) const { return (count - 1) * phases[0].in_step + reach; }
};

class DirectLayer final : public Layer {
 public:
  DirectLayer(const Kernels& kernels, const Filter& filter, bool thin, size_t max_frames)
      : kernels_(kernels),
        filter_(filter),
        thin_(thin),
        y_(filter.y, filter.transposed),
        x_(filter.x, filter.transposed),
        pads_(y_.padded != filter.y.src || x_.padded != filter.x.src),
        row_pitch_(x_.padded * filter.inputs),
        rows_(y_.phases[0].count) {
    if (1.0 * row_pitch_ * y_.padded > kMaxFrameFloats) {
      fail(CSGAN_ERROR_FORMAT, "a convolution's padded input holds over ", kMaxFrameFloats,
           " values, which is the limit");
    }
    // A large frame goes in bands whose padded input is still in L2 when it is read. Small frames
    // go together, to fill the tiles. Addresses are kept for one band, or one batch of frames.
    constexpr size_t kBandFloats = 48 * 1024, kLeastPixels = 96;
    constexpr size_t kMostPadded = 1 << 22, kMostAddresses = 1 << 16;
    const size_t columns = x_.phases[0].count, pixels = rows_ * columns;
    // Each band pads again the rows that it shares with the next, which a dilation makes many.
    const size_t step = y_.phases[0].in_step;
    band_ = std::max({size_t(4), divide_up(kLeastPixels, columns),
                      kBandFloats / (row_pitch_ * step), y_.reach / (2 * step)});
    band_ = divide_up(rows_, divide_up(rows_, band_));
    src_stride_ = frame_stride(pads_ ? row_pitch_ * y_.span(band_) : filter.src_size());
    batch_ =
        band_ < rows_
            ? 1
            : std::min({max_frames, std::max(divide_up(kLeastPixels, pixels), 16384 / src_stride_),
                        divide_up(kMostPadded, src_stride_),
                        divide_up(kMostAddresses, filter.dst_size() / filter.outputs)});

    size_t weight_count = 0;
    for (const AxisPhase& y : y_.phases) {
      for (const AxisPhase& x : x_.phases) {
        phases_.push_back(address(y, x));
        phases_.back().weights = weight_count;
        weight_count += round_up(packed_size(phases_.back().depth), 16);
      }
    }
    gap_ = thin_ ? 0 : frame_stride(weight_count);
    weights_ = AlignedArray<float>::streamed(gap_ + weight_count);
    auto phase = phases_.begin();
    for (const AxisPhase& y : y_.phases) {
      for (const AxisPhase& x : x_.phases) pack(y, x, *phase++);
    }
  }

  size_t scratch_size(size_t frames) const override {
    return pads_ ? std::min(frames, batch_) * src_stride_ : 0;
  }

  void run(const Call& call) const override {
    // Threads share whichever is larger: the weights by their columns, or the input by its rows.
    const size_t panels = layout(0).panel_count();
    const bool by_columns = !thin_ && weights_.size() > call.frames * filter_.src_size();
    const size_t column_parts = by_columns ? std::min(call.parts, panels) : 1;
    const size_t row_parts = call.parts / column_parts;
    const size_t batch = std::min(batch_, divide_up(call.frames, row_parts));
    const size_t bands =
        std::min(rows_, round_up(divide_up(rows_, band_), divide_up(row_parts, call.frames)));
    call.share(
        divide_up(call.frames, batch) * bands * column_parts, [&](size_t task, float* scratch) {
          const size_t piece = task / column_parts, first = piece / bands * batch;
          run_piece(call, {first, std::min(call.frames, first + batch)},
                    share_of(rows_, 1, piece % bands, bands),
                    layout(0).columns_of(share_of(panels, 1, task % column_parts, column_parts)),
                    scratch);
        });
  }

 private:
  struct Phase {
    size_t rows, columns, depth, weights;
    std::vector<int32_t> starts, targets;
    std::vector<Segment> segments;
    std::vector<int32_t> offsets;  // the same, one by one
  };

  // If there are several frames, the band is all of their rows.
  void run_piece(const Call& call, Range frames, Range band, Range columns, float* scratch) const {
    const size_t top = band.begin * y_.phases[0].in_step;
    const float* const src = call.src + frames.begin * frame_stride(filter_.src_size());
    for (size_t frame = 0; pads_ && frame < frames.size(); ++frame) {
      pad(src + frame * frame_stride(filter_.src_size()), {top, top + y_.span(band.size())},
          scratch + frame * src_stride_);
    }
    const size_t size = filter_.dst_size(),
                 pitch = y_.phases[0].out_step * filter_.x.dst * filter_.outputs;
    const Range written = {band.begin * pitch, std::min(size, band.end * pitch)};
    // Tanh is quicker as a pass of its own than a few vectors at a time in each tile.
    const bool fused =
        !thin_ && (call.out.activation != Activation::kTanh || columns.size() < filter_.outputs);
    const Output out =
        advanced(fused ? call.out : Output{call.out.dst},
                 frames.begin * frame_stride(size) + written.begin + columns.begin, columns.begin);
    for (const Phase& phase : phases_) {
      const size_t count =
          frames.size() * (std::min(band.end, phase.rows) - band.begin) * phase.columns;
      const Rows rows = {pads_         ? scratch
                         : phase.depth ? src + top * row_pitch_
                                       : src,
                         phase.starts.data(), phase.targets.data(), count};
      if (thin_) {
        kernels_.multiply_thin(rows, phase.segments.data(), phase.segments.size(),
                               {weights_.data() + phase.weights, filter_.outputs, phase.depth},
                               out.dst);
      } else {
        kernels_.multiply(rows, phase.offsets.data(),
                          layout(phase.depth).panels(weights_.data(), gap_, phase.weights, columns),
                          out);
      }
    }
    if (!fused) finish_in_place(kernels_, call, size, frames, written);
  }

  PanelLayout layout(size_t depth) const { return {kernels_, depth, filter_.outputs}; }
  size_t packed_size(size_t depth) const {
    return thin_ ? depth * filter_.outputs : layout(depth).size();
  }

  Phase address(const AxisPhase& y, const AxisPhase& x) const {
    const size_t inputs = filter_.inputs;
    Phase phase = {size_t(y.count),
                   size_t(x.count),
                   y.taps.size() * x.taps.size() * inputs,
                   0,
                   {},
                   {},
                   {},
                   {}};
    for (size_t frame = 0; frame < batch_; ++frame) {
      for (size_t row = 0; row < std::min(band_, phase.rows); ++row) {
        for (size_t column = 0; column < size_t(x.count); ++column) {
          const size_t start = row * y.in_step * row_pitch_ + column * x.in_step * inputs;
          const size_t pixel =
              (y.first + row * y.out_step) * filter_.x.dst + x.first + column * x.out_step;
          phase.starts.push_back(int32_t(phase.depth ? frame * src_stride_ + start : 0));
          phase.targets.push_back(
              int32_t(frame * frame_stride(filter_.dst_size()) + pixel * filter_.outputs));
        }
      }
    }
    // Neighbouring taps of a row are one stretch of memory.
    for (const Tap& tap_y : y.taps) {
      for (size_t begin = 0, end = 0; begin < x.taps.size(); begin = end) {
        const int32_t offset = x.taps[begin].offset;
        while (end < x.taps.size() && x.taps[end].offset == offset + int32_t(end - begin)) ++end;
        const size_t start =
            (y_.before + tap_y.offset) * row_pitch_ + (x_.before + offset) * inputs;
        phase.segments.push_back({int32_t(start), int32_t((end - begin) * inputs)});
      }
    }
    for (const auto [offset, length] : phase.segments) {
      for (int32_t step = 0; !thin_ && step < length; ++step)
        phase.offsets.push_back(offset + step);
    }
    return phase;
  }

  void pack(const AxisPhase& y, const AxisPhase& x, const Phase& phase) {
    std::vector<const float*> firsts;  // for each step of the depth, output 0's weight
    for (const Tap& tap_y : y.taps) {
      for (const Tap& tap_x : x.taps) {
        for (size_t input = 0; input < filter_.inputs; ++input) {
          firsts.push_back(filter_.weights_for(tap_y.index, tap_x.index, input));
        }
      }
    }
    float* packed = weights_.data() + phase.weights;
    const size_t step = filter_.output_step();
    if (thin_) {
      for (size_t output = 0; output < filter_.outputs; ++output) {
        for (const float* first : firsts) *packed++ = first[output * step];
      }
      return;
    }
    layout(phase.depth).for_each_stretch(gap_, [&](size_t index, size_t row, Range outputs) {
      for (size_t output = outputs.begin; output < outputs.end; ++output)
        packed[index++] = firsts[row][output * step];
    });
  }

  // Writes some rows of the padded input.
  void pad(const float* src, Range rows, float* padded) const {
    const size_t length = filter_.x.src * filter_.inputs, before = y_.before;
    float* const start = padded;
    for (size_t row = std::max(rows.begin, before);
         row < std::min(rows.end, before + filter_.y.src); ++row) {
      float* const pixels = start + (row - rows.begin) * row_pitch_ + x_.before * filter_.inputs;
      std::fill(padded, pixels, 0.0f);
      padded = std::copy_n(src + (row - before) * length, length, pixels);
    }
    std::fill(padded, start + rows.size() * row_pitch_, 0.0f);
  }

  const Kernels& kernels_;
  const Filter filter_;
  const bool thin_;
  const AxisPlan y_, x_;
  const bool pads_;
  const size_t row_pitch_;  // these two are of the padded input
  size_t src_stride_;
  const size_t rows_;  // of the highest phase
  size_t band_;        // the most of them in one product
  size_t batch_;       // the most frames in one product
  std::vector<Phase> phases_;
  AlignedArray<float> weights_;
  size_t gap_;  // between their streams
};

}  // namespace

Cost direct_cost(const Kernels& kernels, const Filter& filter, bool thin, size_t frames) {
  const AxisPlan y(filter.y, filter.transposed), x(filter.x, filter.transposed);
  const size_t rows = frames * y.phases[0].count * x.phases[0].count;
  const double wasted = thin ? 1.0 * round_up(rows, 8) / rows : 1;  // thin tiles are always full
  const double pixels = wasted * filter.y.dst * filter.x.dst;
  const double runs = y.taps / filter.y.dst;  // for an average pixel
  const size_t run_length = size_t(x.taps / filter.x.dst * filter.inputs);
  const double phases = y.phases.size() * x.phases.size();
  const double masked = kernels.lanes < 16 ? 4 : 2;  // for the short load that ends a run
  const double cycles = thin ? pixels * filter.outputs *
                                   (runs * (divide_up(run_length, kernels.lanes) * 1.3 +
                                            (run_length % kernels.lanes ? masked : 1)) +
                                    7)
                             : phases / frames *
                                   multiply_cycles(kernels, frames * pixels / phases,
                                                   size_t(runs * run_length), filter.outputs);
  const size_t columns = thin ? filter.outputs : round_up(filter.outputs, kernels.lanes);
  return {cycles + 2.0 * y.padded * x.padded * filter.inputs / kernels.lanes,
          4.0 * filter.y.kernel * filter.x.kernel * filter.inputs * columns};
}

std::unique_ptr<Layer> make_direct_layer(const Kernels& kernels, const Filter& filter, bool thin,
                                         size_t max_frames) {
  return std::make_unique<DirectLayer>(kernels, filter, thin, max_frames);
}

}  // namespace csgan::cpu
