#include "cpu/sparse_layer.h"

#include "cpu/entries.h"

namespace csgan::cpu {
namespace {

constexpr size_t kMaxRows = 24;

// The depth is taken in slabs whose weights fit in a 32 KiB L1 beside the sums.
size_t slab_depth(const Kernels& kernels) {
  return 20 * 1024 / (sizeof(float) * kSparsePanelVectors * kernels.lanes);
}

class SparseLayer final : public Layer {
 public:
  SparseLayer(const Kernels& kernels, const Filter& filter)
      : kernels_(kernels),
        filter_(filter),
        pixels_(filter.src_size() / filter.inputs),
        slabs_(divide_up(filter.inputs, slab_depth(kernels))),
        layout_{filter.inputs,
                filter.outputs,
                kSparsePanelVectors * kernels.lanes,
                kernels.lanes,
                kSparsePanelVectors * kernels.lanes,
                1},
        weights_(AlignedArray<float>::streamed(layout_.size())) {
    layout_.for_each(0, [&](size_t index, size_t input, size_t output) {
      weights_.data()[index] = filter.weights_for(0, 0, input)[output * filter.output_step()];
    });
  }

  size_t scratch_size(size_t frames) const override {
    const size_t rows = frames * pixels_;
    return rows * layout_.panel_width + entry_floats(rows * filter_.inputs) + rows * slabs_ + 1;
  }

  void run(const Call& call) const override {
    call.share_range(layout_.panel_count(), 1, [&](Range panels, float* scratch) {
      run_columns(call, layout_.columns_of(panels), scratch);
    });
  }

 private:
  void run_columns(const Call& call, Range columns, float* scratch) const {
    const size_t rows = call.frames * pixels_, depth = filter_.inputs, slab = slab_depth(kernels_);
    const float* starts[kMaxRows];
    int32_t targets[kMaxRows];
    for (size_t frame = 0, row = 0; frame < call.frames; ++frame) {
      for (size_t pixel = 0; pixel < pixels_; ++pixel, ++row) {
        starts[row] = call.src + frame * frame_stride(filter_.src_size()) + pixel * depth;
        targets[row] = int32_t(frame * frame_stride(filter_.dst_size()) + pixel * filter_.outputs);
      }
    }
    float* const lists = scratch + rows * layout_.panel_width;
    Entry* const entries = reinterpret_cast<Entry*>(lists);
    uint32_t* const bounds = reinterpret_cast<uint32_t*>(lists + entry_floats(rows * depth));
    Entry* next = entries;
    uint32_t* bound = bounds;
    *bound = 0;
    for (size_t begin = 0; begin < depth; begin += slab) {
      for (size_t row = 0; row < rows; ++row) {
        next = list_entries(starts[row], {begin, std::min(depth, begin + slab)}, next);
        *++bound = uint32_t(next - entries);
      }
    }
    kernels_.multiply_sparse({entries, bounds, targets, rows, slabs_, slab, scratch},
                             layout_.panels(weights_.data(), 0, columns),
                             advanced(call.out, columns.begin, columns.begin));
  }

  const Kernels& kernels_;
  const Filter filter_;
  const size_t pixels_, slabs_;
  const PanelLayout layout_;
  const AlignedArray<float> weights_;
};

}  // namespace

bool suits_sparse(const Filter& filter, size_t frames) {
  for (const Axis& axis : {filter.y, filter.x}) {
    if (axis.kernel != 1 || axis.stride != 1 || axis.padding != 0 || axis.src != axis.dst) {
      return false;
    }
  }
  return frames * filter.y.src * filter.x.src <= kMaxRows;
}

Cost sparse_cost(const Kernels& kernels, const Filter& filter, size_t frames) {
  const size_t pixels = filter.src_size() / filter.inputs, rows = frames * pixels;
  const size_t vectors = divide_up(filter.outputs, kernels.lanes);
  // A multiply-add needs a load of its own, and a short row waits for the one before it. Each slab
  // of a panel ends in a mispredicted branch, and must first come from L2.
  const double slabs =
      divide_up(filter.inputs, slab_depth(kernels)) * divide_up(vectors, kSparsePanelVectors);
  const double cycles =
      filter.inputs * (0.5 * std::max(1.25 * vectors, 6.0) + 4) + slabs * (100 + 1280.0 / rows);
  return {pixels * cycles, 4.0 * filter.inputs * vectors * kernels.lanes};
}

std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter) {
  return std::make_unique<SparseLayer>(kernels, filter);
}

}  // namespace csgan::cpu
