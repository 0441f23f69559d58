#include "cpu/winograd_layer.h"

#include "cpu/winograd_matrices.h"

namespace csgan::cpu {
namespace {

int count_taps(const Filter& filter) {
  return std::max(ceil_divide(filter.y.kernel, filter.y.stride),
                  ceil_divide(filter.x.kernel, filter.x.stride));
}

// One axis of a stride-1 problem. Tap t between an input and an output plane is kernel entry
// in_plane + out_plane + first_entry + t * entry_step, or zero if there is no such entry.
struct AxisProblem {
  WinogradAxis axis;
  int32_t first_entry, entry_step;
};

std::vector<AxisProblem> split_axis(const Axis& given, bool transposed, int taps,
                                    WinogradVariant variant) {
  const int32_t stride = given.stride, padding = given.padding;
  const int32_t tile = variant.points - taps + 1;
  if (!transposed) {
    return {{{ceil_divide(given.dst, tile),
              given.src,
              stride,
              stride,
              {-padding, 1 - padding},
              given.dst,
              1,
              1,
              {0, 0}},
             0,
             stride}};
  }
  // Input position j and the taps - 1 before it make the outputs at j * stride + plane - padding.
  std::vector<AxisProblem> problems;
  const int32_t planes = variant.shared ? stride : 1;
  for (int32_t plane = 0; plane < stride; plane += planes) {
    const int32_t first = ceil_divide(padding - (plane + planes - 1), stride);
    const int32_t last = floor_divide(given.dst - 1 + padding - plane, stride);
    const int32_t origin = first * stride + plane - padding;
    if (last < first) continue;
    problems.push_back({{ceil_divide(last - first + 1, tile),
                         given.src,
                         1,
                         1,
                         {first - taps + 1, 0},
                         given.dst,
                         stride,
                         planes,
                         {origin, origin + 1}},
                        plane + (taps - 1) * stride,
                        -stride});
  }
  return problems;
}

// For each point, a matrix product from the channels of the input planes to those of the output.
struct Problem {
  AxisProblem y, x;
  size_t in_planes, out_planes, tiles;
  size_t in_width, out_width;  // of a tile's transforms, with each plane padded to whole vectors
};

std::vector<Problem> split(const Kernels& kernels, const Filter& filter, WinogradVariant variant) {
  std::vector<Problem> problems;
  const int taps = count_taps(filter);
  for (const AxisProblem& y : split_axis(filter.y, filter.transposed, taps, variant)) {
    for (const AxisProblem& x : split_axis(filter.x, filter.transposed, taps, variant)) {
      const size_t in_planes = y.axis.in_planes * x.axis.in_planes;
      const size_t out_planes = y.axis.out_planes * x.axis.out_planes;
      problems.push_back({y, x, in_planes, out_planes, size_t(y.axis.tiles) * x.axis.tiles,
                          in_planes * round_up(filter.inputs, kernels.lanes),
                          out_planes * round_up(filter.outputs, kernels.lanes)});
    }
  }
  return problems;
}

class WinogradLayer final : public Layer {
 public:
  WinogradLayer(const Kernels& kernels, const Filter& filter, WinogradVariant variant,
                size_t max_frames)
      : kernels_(kernels),
        filter_(filter),
        side_(variant.points),
        points_(side_ * side_),
        taps_(count_taps(filter)),
        problems_(split(kernels, filter, variant)),
        in_width_(problems_[0].in_width),
        out_width_(problems_[0].out_width),
        layout_{problems_[0].in_planes * filter.inputs, out_width_, kernels.panel_width,
                kernels.lanes},
        weights_(problems_.size() * points_ * layout_.size()),
        zeros_(filter.inputs + kSlack) {
    for (const Problem& problem : problems_) most_tiles_ = std::max(most_tiles_, problem.tiles);
    // A block's transforms should stay in L2 beside the weights. Weights too large for that come
    // from further away once for each block, so then blocks are made larger instead.
    const size_t tile_bytes = 4 * points_ * (in_width_ + out_width_);
    const size_t weight_bytes = 4 * points_ * layout_.size();
    const size_t block = std::max(kBlockBytes, weight_bytes / 4) / tile_bytes;
    block_ = std::min(round_up(std::clamp<size_t>(block, 12, 96), kernels.tile_rows),
                      most_tiles_ * max_frames);
    for (size_t row = 0; row < block_; ++row) {
      starts_.push_back(int32_t(row * in_width_));
      targets_.push_back(int32_t(row * out_width_));
    }
    const size_t planes = filter.inputs % kernels.lanes ? problems_[0].in_planes : 1;
    for (size_t plane = 0; plane < planes; ++plane) {
      append_segments(segments_, plane * in_width_ / planes, layout_.depth / planes);
    }
    for (size_t index = 0; index < problems_.size(); ++index) {
      pack(problems_[index], weights_.data() + index * points_ * layout_.size());
    }
  }

  size_t scratch_size(size_t frames) const override {
    const size_t block = std::min(block_, frames * most_tiles_);
    return points_ * (frame_stride(block * in_width_) + frame_stride(block * out_width_));
  }

  void run(const Call& call) const override {
    const float* weights = weights_.data();
    for (const Problem& problem : problems_) {
      const size_t total = problem.tiles * call.frames;
      const size_t block =
          std::min(total, round_up(divide_up(total, divide_up(total, block_)), kernels_.tile_rows));
      for (size_t first = 0; first < total; first += block) {
        run_block(problem, weights, call, first, std::min(block, total - first));
      }
      weights += points_ * layout_.size();
    }
  }

 private:
  static constexpr size_t kBlockBytes = 256 * 1024;

  // Points are spaced as frames are, and for the same reason.
  void run_block(const Problem& problem, const float* weights, const Call& call, size_t first,
                 size_t count) const {
    const WinogradTiles in = {problem.y.axis, problem.x.axis,
                              side_,          taps_,
                              filter_.inputs, frame_stride(filter_.src_size()),
                              first,          count,
                              call.scratch,   frame_stride(count * in_width_)};
    WinogradTiles out = in;
    out.channels = filter_.outputs;
    out.frame_stride = frame_stride(filter_.dst_size());
    out.transformed += points_ * in.point_stride;
    out.point_stride = frame_stride(count * out_width_);

    kernels_.winograd_input(in, call.src, zeros_.data());
    for (size_t point = 0; point < points_; ++point) {
      kernels_.multiply({in.transformed + point * in.point_stride, starts_.data(), targets_.data(),
                         count, segments_.data(), segments_.size()},
                        {weights + point * layout_.size(), layout_.depth, layout_.columns},
                        {out.transformed + point * out.point_stride});
    }
    kernels_.winograd_output(out, call.out);
  }

  void pack(const Problem& problem, float* packed) const {
    const WinogradMatrices matrices(side_, taps_);
    const int32_t in_planes_x = problem.x.axis.in_planes, out_planes_x = problem.x.axis.out_planes;
    const size_t plane_width = out_width_ / problem.out_planes;
    layout_.for_each([&](size_t index, size_t row, size_t column) {
      const int32_t in_plane = int32_t(row / filter_.inputs);
      const int32_t out_plane = int32_t(column / plane_width);
      const size_t input = row % filter_.inputs, output = column % plane_width;
      if (output >= filter_.outputs) return;
      const int32_t first_y =
          problem.y.first_entry + in_plane / in_planes_x + out_plane / out_planes_x;
      const int32_t first_x =
          problem.x.first_entry + in_plane % in_planes_x + out_plane % out_planes_x;

      double half[3][kMaxWinogradPoints] = {};
      for (int tap_y = 0; tap_y < taps_; ++tap_y) {
        for (int tap_x = 0; tap_x < taps_; ++tap_x) {
          const int32_t y = first_y + tap_y * problem.y.entry_step;
          const int32_t x = first_x + tap_x * problem.x.entry_step;
          if (y >= filter_.y.kernel || x >= filter_.x.kernel) continue;
          const double weight = filter_.weights_for(y, x, input)[output * filter_.output_step()];
          for (int point = 0; point < kMaxWinogradPoints; ++point) {
            half[tap_y][point] += weight * matrices.weight[point][tap_x];
          }
        }
      }
      for (int y = 0; y < side_; ++y) {
        const double* factors = matrices.weight[y];
        for (int x = 0; x < side_; ++x, index += layout_.size()) {
          packed[index] =
              float(factors[0] * half[0][x] + factors[1] * half[1][x] + factors[2] * half[2][x]);
        }
      }
    });
  }

  const Kernels& kernels_;
  const Filter filter_;
  const int side_;
  const size_t points_;
  const int taps_;
  const std::vector<Problem> problems_;
  const size_t in_width_, out_width_;
  const PanelLayout layout_;
  const AlignedArray<float> weights_;  // [problem][point][layout_]
  const AlignedArray<float> zeros_;
  size_t most_tiles_ = 0;  // in one frame of one problem
  size_t block_;           // tiles transformed at once
  std::vector<int32_t> starts_, targets_;
  std::vector<Segment> segments_;
};

}  // namespace

std::vector<WinogradVariant> winograd_variants(const Filter& filter) {
  constexpr size_t kMaxChannels = 1 << 14;  // keeps a block's offsets within 32 bits
  const int taps = count_taps(filter);
  for (const Axis& axis : {filter.y, filter.x}) {
    if (axis.stride > kMaxPlanes || axis.dilation != 1) return {};
  }
  if (taps < 2 || taps > 3 || std::max(filter.inputs, filter.outputs) > kMaxChannels) return {};
  std::vector<WinogradVariant> variants;
  for (int points = taps + 1; points <= kMaxWinogradPoints; ++points) {
    variants.push_back({points, true});
    if (filter.transposed && filter.y.stride * filter.x.stride > 1) {
      variants.push_back({points, false});
    }
  }
  return variants;
}

Cost winograd_cost(const Kernels& kernels, const Filter& filter, WinogradVariant variant) {
  const double points = variant.points * variant.points;
  // For one vector at one point: a load, a store, and sums that lengthen with the tile.
  const double transform_cycles = 0.5 + 0.4 * variant.points;
  Cost cost;
  for (const Problem& problem : split(kernels, filter, variant)) {
    const size_t depth = problem.in_planes * filter.inputs;
    const double vectors = double(problem.in_width + problem.out_width) / kernels.lanes +
                           0.7 * (problem.in_planes + problem.out_planes);
    cost.cycles_per_frame +=
        problem.tiles * points *
        (multiply_cycles(kernels, depth, problem.out_width) + vectors * transform_cycles);
    cost.weight_bytes += 4 * points * depth * problem.out_width;
  }
  return cost;
}

std::unique_ptr<Layer> make_winograd_layer(const Kernels& kernels, const Filter& filter,
                                           WinogradVariant variant, size_t max_frames) {
  return std::make_unique<WinogradLayer>(kernels, filter, variant, max_frames);
}

}  // namespace csgan::cpu
