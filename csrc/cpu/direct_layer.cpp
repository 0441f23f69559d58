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
      const int32_t reach = index * axis.dilation - axis.padding;
      const int32_t offset = transposed ? -floor_divide(reach, axis.stride) : reach;
      const int32_t first = transposed ? reach + offset * axis.stride : 0;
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
  }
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
        row_pitch_(x_.padded * filter.inputs) {
    if (1.0 * row_pitch_ * y_.padded > kMaxFrameFloats) {
      fail(CSGAN_ERROR_FORMAT, "a convolution's padded input holds over ", kMaxFrameFloats,
           " values, which is the limit");
    }
    src_stride_ = frame_stride(row_pitch_ * y_.padded);
    // Enough frames to fill the tiles, and few enough that their inputs are still in L2 when the
    // next phase reads them. Padded inputs and addresses are kept for each, so large ones go alone.
    constexpr size_t kMostPadded = 1 << 22, kMostAddresses = 1 << 16;
    const size_t pixels = size_t(y_.phases[0].count) * x_.phases[0].count;
    batch_ = std::min({max_frames, std::max(divide_up(96, pixels), 16384 / src_stride_),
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
    weights_ = AlignedArray<float>(weight_count);
    auto phase = phases_.begin();
    for (const AxisPhase& y : y_.phases) {
      for (const AxisPhase& x : x_.phases) pack(y, x, *phase++);
    }
  }

  size_t scratch_size(size_t frames) const override {
    return pads_ ? std::min(frames, batch_) * src_stride_ : 0;
  }

  void run(const Call& call) const override {
    const size_t in_stride = frame_stride(filter_.src_size());
    const size_t out_stride = frame_stride(filter_.dst_size());
    for (size_t first = 0; first < call.frames; first += batch_) {
      const size_t frames = std::min(batch_, call.frames - first);
      const float* src = call.src + first * in_stride;
      for (size_t frame = 0; pads_ && frame < frames; ++frame) {
        pad(src + frame * in_stride, call.scratch + frame * src_stride_);
      }
      const Output out = advanced(call.out, first * out_stride);
      for (const Phase& phase : phases_) {
        const Rows rows = {pads_ ? call.scratch : src, phase.starts.data(),
                           phase.targets.data(),       frames * phase.pixels,
                           phase.segments.data(),      phase.segments.size()};
        const float* weights = weights_.data() + phase.weights;
        if (thin_) {
          kernels_.multiply_thin(rows, {weights, filter_.outputs, phase.depth}, out.dst);
        } else {
          kernels_.multiply(rows, {weights, phase.depth, filter_.outputs}, out);
        }
      }
    }
    if (thin_) finish_in_place(kernels_, call, filter_.dst_size());
  }

 private:
  struct Phase {
    size_t pixels, depth, weights;
    std::vector<int32_t> starts, targets;
    std::vector<Segment> segments;
  };

  static Output advanced(Output out, size_t offset) {
    out.dst += offset;
    for (const float** buffer : {&out.addend, &out.gate, &out.residual}) {
      if (*buffer) *buffer += offset;
    }
    return out;
  }

  PanelLayout layout(size_t depth) const {
    return {depth, filter_.outputs, kernels_.panel_width, kernels_.lanes};
  }
  size_t packed_size(size_t depth) const {
    return thin_ ? depth * filter_.outputs : layout(depth).size();
  }

  Phase address(const AxisPhase& y, const AxisPhase& x) const {
    const size_t inputs = filter_.inputs;
    Phase phase = {
        size_t(y.count) * x.count, y.taps.size() * x.taps.size() * inputs, 0, {}, {}, {}};
    for (size_t frame = 0; frame < batch_; ++frame) {
      for (size_t row = 0; row < size_t(y.count); ++row) {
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
        append_segments(phase.segments,
                        (y_.before + tap_y.offset) * row_pitch_ + (x_.before + offset) * inputs,
                        (end - begin) * inputs);
      }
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
    layout(phase.depth).for_each([&](size_t index, size_t row, size_t output) {
      packed[index] = firsts[row][output * step];
    });
  }

  void pad(const float* src, float* padded) const {
    const size_t row_length = filter_.x.src * filter_.inputs;
    float* const end = padded + row_pitch_ * y_.padded;
    float* row = padded + y_.before * row_pitch_ + x_.before * filter_.inputs;
    for (int32_t index = 0; index < filter_.y.src; ++index) {
      std::fill(padded, row + index * row_pitch_, 0.0f);
      padded = std::copy_n(src + index * row_length, row_length, row + index * row_pitch_);
    }
    std::fill(padded, end, 0.0f);
  }

  const Kernels& kernels_;
  const Filter filter_;
  const bool thin_;
  const AxisPlan y_, x_;
  const bool pads_;
  const size_t row_pitch_;  // these two are of the padded input
  size_t src_stride_;
  size_t batch_;  // frames in one product
  std::vector<Phase> phases_;
  AlignedArray<float> weights_;
};

}  // namespace

Cost direct_cost(const Kernels& kernels, const Filter& filter, bool thin, size_t frames) {
  const AxisPlan y(filter.y, filter.transposed), x(filter.x, filter.transposed);
  const size_t rows = frames * y.phases[0].count * x.phases[0].count;
  const double wasted = thin ? 1.0 * round_up(rows, 8) / rows : 1;  // thin tiles are always full
  const double pixels = wasted * filter.y.dst * filter.x.dst;
  const double runs = y.taps / filter.y.dst;  // for an average pixel
  const size_t run_length = size_t(x.taps / filter.x.dst * filter.inputs);
  const double cycles =
      thin ? filter.outputs * (runs * divide_up(run_length, kernels.lanes) * 0.6 + 2.5)
           : multiply_cycles(kernels, size_t(runs * run_length), filter.outputs);
  const size_t columns = thin ? filter.outputs : round_up(filter.outputs, kernels.lanes);
  return {pixels * cycles + 1.0 * y.padded * x.padded * filter.inputs / kernels.lanes,
          4.0 * filter.y.kernel * filter.x.kernel * filter.inputs * columns};
}

std::unique_ptr<Layer> make_direct_layer(const Kernels& kernels, const Filter& filter, bool thin,
                                         size_t max_frames) {
  return std::make_unique<DirectLayer>(kernels, filter, thin, max_frames);
}

}  // namespace csgan::cpu
