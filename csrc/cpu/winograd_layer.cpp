#include "cpu/winograd_layer.h"

#include "cpu/winograd_weights.h"

namespace csgan::cpu {
namespace {

// For each point there is a matrix product, with a row for each tile. A row holds a cell for each
// vertical plane, and a cell holds the channels of each horizontal one.
struct Sizes {
  size_t points, tiles;              // for a tile, and for a frame
  size_t in_cell, out_cell;          // widths
  size_t in_plane, in_row, out_row;  // the same, in whole vectors
  PanelLayout layout;
  size_t gap;    // between the two streams of weights
  size_t block;  // the most tiles that are transformed at once

  Sizes(const Kernels& kernels, const Filter& filter, const WinogradVariant& variant)
      : points(variant.y.points * variant.x.points),
        tiles(size_t(variant.y.tiles) * variant.x.tiles),
        in_cell(variant.x.in.planes * filter.inputs),
        out_cell(variant.x.out.planes * filter.outputs),
        in_plane(round_up(in_cell, kernels.lanes)),
        in_row(variant.y.in.planes * in_plane),
        out_row(round_up(variant.y.out.planes * out_cell, kernels.lanes)),
        layout(kernels, variant.y.in.planes * in_cell, out_row),
        gap(frame_stride(points * layout.size())) {
    // A block's transforms should stay in L2 beside the weights. Weights too large for that come
    // from further away once for each block, so then blocks are made larger instead.
    constexpr size_t kBlockFloats = 48 * 1024;
    const size_t floats = std::max(kBlockFloats, gap / 2);
    block = round_up(std::clamp<size_t>(floats / (points * (in_row + out_row)), 12, 96),
                     kernels.tile_rows);
  }
};

// Some tiles of a group of frames, numbered by frame, row and column, and their scratch.
struct Block {
  size_t first, count;
  int32_t* lists;
  float *in, *out;  // [point][tile][row]; points are spaced as frames are, and for the same reason
  size_t in_stride, out_stride;
};

// Neighbouring tiles of one row, from tile `index` of a block on.
struct Strip {
  size_t index, frame;
  int32_t y, x, count;
};

// Of `count` pixels from `origin` on, [begin, end) are inside an image of `size`.
struct Overlap {
  int32_t begin, end;
  Overlap(int32_t origin, int32_t count, int32_t size)
      : begin(std::clamp(-origin, 0, count)), end(std::clamp(size - origin, begin, count)) {}
};

class WinogradLayer final : public Layer {
 public:
  WinogradLayer(const Kernels& kernels, const Filter& filter, const WinogradVariant& variant,
                size_t max_frames)
      : kernels_(kernels),
        filter_(filter),
        y_(variant.y),
        x_(variant.x),
        down_(kernels.winograd_passes(y_.points, y_.taps, y_.adds)),
        along_(kernels.winograd_passes(x_.points, x_.taps, x_.adds)),
        sizes_(kernels, filter, variant),
        weights_(pack_winograd_weights(filter, y_, x_, sizes_.layout, sizes_.gap)),
        // Tiles that add pass their overlap on, so a frame's stay together.
        unit_(y_.adds ? sizes_.tiles : std::min(kernels.tile_rows, sizes_.tiles * max_frames)),
        block_(std::max(unit_, std::min(sizes_.block, round_up(sizes_.tiles * max_frames, unit_)) /
                                   unit_ * unit_)),
        in_strip_(strip_tiles(sizes_.in_cell)),
        out_strip_(y_.adds ? x_.tiles : strip_tiles(sizes_.out_cell)),
        pitch_(frame_stride(std::max(line_length(in_strip_, sizes_.in_cell),
                                     line_length(out_strip_, sizes_.out_cell)))),
        zeros_(pitch_) {
    for (size_t step = 0; step < sizes_.layout.depth; ++step) {
      offsets_.push_back(int32_t(step / sizes_.in_cell * sizes_.in_plane + step % sizes_.in_cell));
    }
    for (int32_t point = 0; point < int32_t(sizes_.points); ++point)
      edges_.push_back({y_.edge(point / x_.points), x_.edge(point % x_.points)});
  }

  size_t scratch_size(size_t frames) const override {
    const size_t count = std::min(block_, frames * sizes_.tiles);
    return lines_size() + lists_size(count) +
           sizes_.points *
               (frame_stride(count * sizes_.in_row) + frame_stride(count * sizes_.out_row));
  }

  void run(const Call& call) const override {
    const size_t total = sizes_.tiles * call.frames, units = divide_up(total, unit_);
    // Threads take whole blocks if there are tiles enough. Otherwise they share each stage of a
    // block, and so each fetches only some of the weights.
    const bool whole = units >= call.parts && total >= call.parts * 2 * kernels_.tile_rows;
    const size_t blocks =
        std::min(units, round_up(divide_up(total, block_), whole ? call.parts : 1));
    const auto block_at = [&](size_t index, float* scratch) {
      const Range range = share_of(total, unit_, index, blocks);
      return place_block(range.begin, range.size(), scratch);
    };
    if (whole) {
      return call.share(blocks, [&](size_t index, float* scratch) {
        run_block(call.alone(scratch), block_at(index, scratch));
      });
    }
    for (size_t index = 0; index < blocks; ++index) run_block(call, block_at(index, call.scratch));
  }

 private:
  static constexpr size_t kEdges = 3;

  // As many as keep their lines in L1.
  int32_t strip_tiles(size_t cell) const {
    constexpr size_t kLineFloats = 4096;
    const size_t most = std::max<size_t>(1, kLineFloats / (y_.points * x_.cells() * cell));
    return int32_t(divide_up(x_.tiles, divide_up(x_.tiles, most)));
  }
  size_t line_length(int32_t tiles, size_t cell) const {
    return (tiles * x_.cells() + x_.taps - 1) * cell + kSlack;
  }
  // The lines, and then what is carried down and along.
  size_t lines_size() const { return (y_.points + y_.taps + x_.taps - 2) * pitch_; }
  static size_t lists_size(size_t count) { return round_up(2 * kEdges * kEdges * count, 16); }

  Block place_block(size_t first, size_t count, float* scratch) const {
    float* const lists = scratch + lines_size();
    float* const in = lists + lists_size(count);
    const size_t in_stride = frame_stride(count * sizes_.in_row);
    return {first,
            count,
            reinterpret_cast<int32_t*>(lists),
            in,
            in + sizes_.points * in_stride,
            in_stride,
            frame_stride(count * sizes_.out_row)};
  }

  template <class Visit>
  void for_each_strip(const Block& block, int32_t most, Visit visit) const {
    const size_t in_frame = block.first % sizes_.tiles;
    Strip strip = {0, block.first / sizes_.tiles, int32_t(in_frame / x_.tiles),
                   int32_t(in_frame % x_.tiles), 0};
    for (; strip.index < block.count; strip.index += strip.count) {
      strip.count = std::min({most, x_.tiles - strip.x, int32_t(block.count - strip.index)});
      visit(strip);
      if ((strip.x += strip.count) < x_.tiles) continue;
      strip.x = 0;
      if (++strip.y < y_.tiles) continue;
      strip.y = 0;
      ++strip.frame;
    }
  }

  void run_block(const Call& call, const Block& block) const {
    const size_t parts = call.parts;
    // The parts take the planes of strips in turn, but one that is carried down stays with its
    // part.
    const auto share_strips = [&](int32_t most, int32_t planes, bool carried, auto transform) {
      call.share(parts, [&](size_t part, float* scratch) {
        for (int32_t plane = 0; plane < planes; ++plane) {
          size_t turn = 0;
          for_each_strip(block, most, [&](const Strip& strip) {
            const size_t item = (carried ? strip.frame : turn++) * planes + plane;
            if (parts == 1 || item % parts == part) transform(strip, plane, scratch);
          });
        }
      });
    };
    share_strips(in_strip_, y_.in.planes, false,
                 [&](const Strip& strip, int32_t plane, float* scratch) {
                   transform_input(call, block, strip, plane, scratch);
                 });
    size_t kept[kEdges][kEdges];
    list_rows(block, kept);
    call.share(parts, [&](size_t part, float*) {
      const Range points = share_of(sizes_.points, 1, part, parts);
      for (size_t point = points.begin; point < points.end; ++point) multiply(block, kept, point);
    });
    share_strips(out_strip_, y_.out.planes, y_.adds,
                 [&](const Strip& strip, int32_t plane, float* scratch) {
                   transform_output(call, block, strip, plane, scratch);
                 });
  }

  void transform_input(const Call& call, const Block& block, const Strip& strip, int32_t plane,
                       float* scratch) const {
    const size_t channels = filter_.inputs;
    const int32_t left = x_.in.origin + strip.x * x_.cells() * x_.in.planes;
    const int32_t pixels = ((strip.count - 1) * x_.cells() + x_.window()) * x_.in.planes;
    const Overlap inside(left, pixels, x_.in.size);
    InputRows rows = {{},
                      inside.begin * channels,
                      (inside.end - inside.begin) * channels,
                      (pixels - inside.end) * channels};
    const float* const frame = call.src + strip.frame * frame_stride(filter_.src_size());
    for (int32_t index = 0; index < y_.window(); ++index) {
      const int32_t row = y_.in.origin + (strip.y * y_.cells() + index) * y_.in.planes + plane;
      const bool exists = row >= 0 && row < y_.in.size && rows.length > 0;
      rows.rows[index] =
          exists ? frame + (row * x_.in.size + left + inside.begin) * channels : zeros_.data();
    }
    const Lines lines = {scratch, size_t(y_.points), pitch_};
    down_.input_down(rows, lines);
    along_.input_along(lines,
                       {block.in + strip.index * sizes_.in_row + plane * sizes_.in_plane,
                        size_t(strip.count), sizes_.in_cell, sizes_.in_row, block.in_stride});
  }

  // Each pair of edges has the starts and then the targets of the tiles that its points need. The
  // targets of the other tiles follow.
  static int32_t* list_for(const Block& block, int32_t edge_y, int32_t edge_x) {
    return block.lists + (edge_y * kEdges + edge_x) * 2 * block.count;
  }

  void list_rows(const Block& block, size_t (&kept)[kEdges][kEdges]) const {
    for (int32_t edge_y = 0; edge_y < int32_t(kEdges); ++edge_y) {
      for (int32_t edge_x = 0; edge_x < int32_t(kEdges); ++edge_x) {
        if (!y_.has_edge(edge_y) || !x_.has_edge(edge_x)) continue;
        int32_t* const starts = list_for(block, edge_y, edge_x);
        size_t front = 0, back = block.count;
        for_each_strip(block, x_.tiles, [&](const Strip& strip) {
          for (int32_t tile = 0; tile < strip.count; ++tile) {
            const bool skipped = y_.skips(edge_y, strip.y) || x_.skips(edge_x, strip.x + tile);
            const size_t slot = skipped ? --back : front++;
            starts[slot] = int32_t((strip.index + tile) * sizes_.in_row);
            starts[block.count + slot] = int32_t((strip.index + tile) * sizes_.out_row);
          }
        });
        kept[edge_y][edge_x] = front;
      }
    }
  }

  void multiply(const Block& block, const size_t (&kept)[kEdges][kEdges], size_t point) const {
    const auto [edge_y, edge_x] = edges_[point];
    const int32_t *starts = list_for(block, edge_y, edge_x), *targets = starts + block.count;
    const size_t count = kept[edge_y][edge_x];
    float* const dst = block.out + point * block.out_stride;
    kernels_.multiply({block.in + point * block.in_stride, starts, targets, count}, offsets_.data(),
                      sizes_.layout.panels(weights_.data(), sizes_.gap,
                                           point * sizes_.layout.size(), {0, sizes_.out_row}),
                      {dst});
    // Unless tiles add, what is skipped reaches only cells outside the image.
    for (size_t row = count; y_.adds && row < block.count; ++row) {
      std::fill_n(dst + targets[row], sizes_.out_row, 0.0f);
    }
  }

  void transform_output(const Call& call, const Block& block, const Strip& strip, int32_t plane,
                        float* scratch) const {
    float* const carry = scratch + y_.points * pitch_;
    along_.output_along({block.out + strip.index * sizes_.out_row + plane * sizes_.out_cell,
                         size_t(strip.count), sizes_.out_cell, sizes_.out_row, block.out_stride},
                        {scratch, size_t(y_.points), pitch_}, carry + (y_.taps - 1) * pitch_);

    const int32_t top = y_.out.origin + strip.y * y_.cells() * y_.out.planes + plane;
    const int32_t finished = strip.y == y_.tiles - 1 ? y_.yield() : y_.cells();
    uint32_t inside = 0;
    for (int32_t index = 0, row = top; index < finished; ++index, row += y_.out.planes) {
      inside |= uint32_t(row >= 0 && row < y_.out.size) << index;
    }
    const int32_t left = x_.out.origin + strip.x * x_.cells() * x_.out.planes;
    const Overlap columns(left, ((strip.count - 1) * x_.cells() + x_.yield()) * x_.out.planes,
                          x_.out.size);
    const size_t channels = filter_.outputs, row_pitch = channels * x_.out.size;
    // Unsigned sums wrap round, so a corner that is outside the image does no harm.
    const size_t corner =
        strip.frame * frame_stride(filter_.dst_size()) + top * row_pitch + left * channels;
    const bool fused = is_simple(call.out) && !call.out.gate;
    for (size_t at = columns.begin * channels, end = columns.end * channels; at < end;
         at += call.period) {
      const OutputRows rows = {corner + at,
                               y_.out.planes * row_pitch,
                               std::min(call.period, end - at),
                               inside,
                               carry + at,
                               strip.y > 0};
      down_.output_down({scratch + at, size_t(y_.points), pitch_}, rows,
                        fused ? call.out : Output{call.out.dst});
      for (int32_t index = 0; !fused && index < finished; ++index) {
        const int32_t target = int32_t(rows.offset + index * rows.pitch);
        if (inside >> index & 1)
          kernels_.finish(call.out, {call.out.dst + target, 1, 0}, nullptr, &target, 0,
                          rows.length);
      }
    }
  }

  const Kernels& kernels_;
  const Filter filter_;
  const WinogradAxis y_, x_;
  const WinogradPasses down_, along_;
  const Sizes sizes_;
  const AlignedArray<float> weights_;  // [point][layout]
  const size_t unit_, block_;          // in tiles; a block is a whole number of units
  const int32_t in_strip_, out_strip_;
  const size_t pitch_;  // of the lines
  const AlignedArray<float> zeros_;
  std::vector<int32_t> offsets_;
  std::vector<std::pair<int32_t, int32_t>> edges_;  // of each point
};

}  // namespace

std::vector<WinogradVariant> winograd_variants(const Kernels& kernels, const Filter& filter) {
  constexpr size_t kMaxChannels = 1 << 14;  // keeps a block's offsets within 32 bits
  if (std::max(filter.inputs, filter.outputs) > kMaxChannels) return {};
  std::vector<WinogradVariant> variants;
  for (const bool adds : {false, true}) {
    for (const WinogradAxis& y : winograd_axes(filter.y, filter.transposed, adds)) {
      for (const WinogradAxis& x : winograd_axes(filter.x, filter.transposed, adds)) {
        const Sizes sizes(kernels, filter, {y, x});
        if (sizes.points > 1 && (!adds || sizes.tiles <= 2 * sizes.block))
          variants.push_back({y, x});
      }
    }
  }
  return variants;
}

Cost winograd_cost(const Kernels& kernels, const Filter& filter, const WinogradVariant& variant,
                   size_t frames) {
  const auto& [y, x] = variant;
  const Sizes sizes(kernels, filter, variant);
  const double blocks = divide_up(frames * sizes.tiles, sizes.block);
  const auto needed = [](const WinogradAxis& axis, int32_t point) {
    return axis.tiles - (axis.edge(point) > 0);
  };
  double cycles = 0;
  for (int32_t point = 0; point < int32_t(sizes.points); ++point) {
    const double rows = 1.0 * frames * needed(y, point / x.points) * needed(x, point % x.points);
    cycles += blocks / frames *
              multiply_cycles(kernels, rows / blocks, sizes.layout.depth, sizes.out_row);
  }
  // For one vector at one point: a load, a store, and sums that lengthen with the tile.
  const auto pass = [](const WinogradAxis& axis) { return 2 + 0.25 * axis.points; };
  for (const auto& [planes, cell] :
       {std::pair(y.in.planes, sizes.in_cell), {y.out.planes, sizes.out_cell}}) {
    const double down = pass(y) * (x.tiles * x.cells() + x.taps - 1) * cell / kernels.lanes;
    // A vector as long as a cache line straddles two of them, unless the cells are whole vectors.
    const double straddling = kernels.lanes == kCacheLineFloats && cell % kernels.lanes ? 1.5 : 1;
    const double along =
        x.tiles * (straddling * pass(x) * x.points * divide_up(cell, kernels.lanes) + 8);
    cycles += 1.0 * planes * y.tiles * (y.points * (down + along) + 150);
  }
  // The largest tiles round worst, so they have to win clearly.
  if (std::max(y.points, x.points) == kMaxWinogradPoints) cycles *= 1.05;
  return {cycles, 8.0 * sizes.gap};
}

std::unique_ptr<Layer> make_winograd_layer(const Kernels& kernels, const Filter& filter,
                                           const WinogradVariant& variant, size_t max_frames) {
  return std::make_unique<WinogradLayer>(kernels, filter, variant, max_frames);
}

}  // namespace csgan::cpu
