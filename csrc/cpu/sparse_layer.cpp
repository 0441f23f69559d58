#include "cpu/sparse_layer.h"

namespace csgan::cpu {
namespace {

size_t count_panels(const Kernels& kernels, const Filter& filter) {
  return divide_up(filter.outputs, sparse_width(kernels.lanes));
}

class SparseLayer final : public Layer {
 public:
  SparseLayer(const Kernels& kernels, const Filter& filter)
      : kernels_(kernels),
        filter_(filter),
        weights_(AlignedArray<float>::streamed(filter.inputs *
                                               round_up(filter.outputs, kernels.lanes))) {
    const size_t count = count_panels(kernels, filter);
    for (size_t panel = 0; panel < count; ++panel) {
      const Range outputs = share_of(filter.outputs, kernels.lanes, panel, count);
      float* const packed = weights_.data() + outputs.begin * filter.inputs;
      for (size_t input = 0; input < filter.inputs; ++input) {
        float* row = packed + input * round_up(outputs.size(), kernels.lanes);
        for (size_t output = outputs.begin; output < outputs.end; ++output)
          *row++ = filter.weights_for(0, 0, input)[output * filter.output_step()];
      }
      panels_.push_back({packed, filter.inputs, outputs.begin, outputs.size(),
                         weights_.data() + weights_.size()});
    }
  }

  size_t scratch_size(size_t frames) const override {
    const size_t rows = std::min(kSparseRows, frames * filter_.src_pixels());
    return rows * sparse_blocks(filter_.inputs) * sizeof(uint64_t) / sizeof(float);
  }

  void run(const Call& call) const override {
    const size_t rows = call.frames * filter_.src_pixels(), groups = divide_up(rows, kSparseRows);
    const size_t parts = std::min(panels_.size(), divide_up(call.parts, groups));
    call.share(groups * parts, [&](size_t task, float* scratch) {
      run_piece(call, share_of(rows, 1, task / parts, groups),
                share_of(panels_.size(), 1, task % parts, parts),
                reinterpret_cast<uint64_t*>(scratch));
    });
  }

 private:
  // `pixels` counts through all of the frames.
  void run_piece(const Call& call, Range pixels, Range panels, uint64_t* masks) const {
    int32_t starts[kSparseRows], targets[kSparseRows];
    size_t frame = pixels.begin / filter_.src_pixels(), pixel = pixels.begin % filter_.src_pixels();
    for (size_t row = 0; row < pixels.size(); ++row) {
      starts[row] = int32_t(frame * frame_stride(filter_.src_size()) + pixel * filter_.inputs);
      targets[row] = int32_t(frame * frame_stride(filter_.dst_size()) + pixel * filter_.outputs);
      if (++pixel == filter_.src_pixels()) pixel = 0, ++frame;
    }
    const Rows rows = {call.src, starts, targets, pixels.size()};
    kernels_.find_nonzeros(rows, filter_.inputs, masks);
    for (size_t panel = panels.begin; panel < panels.end; ++panel)
      kernels_.multiply_sparse(rows, masks, panels_[panel], call.out);
  }

  const Kernels& kernels_;
  const Filter filter_;
  const AlignedArray<float> weights_;
  std::vector<SparsePanel> panels_;
};

}  // namespace

Cost sparse_cost(const Kernels& kernels, const Filter& filter) {
  const double vectors = divide_up(filter.outputs, kernels.lanes);
  const double panels = count_panels(kernels, filter), blocks = sparse_blocks(filter.inputs);
  // Each multiply-add needs a load of its own, a narrow tile waits for its last one, and the end of
  // a block cannot be predicted.
  const double step = std::max(1.35 * vectors, 9 * panels);
  const double pixel = filter.inputs / 2.0 * step + blocks * (50 * panels + 20) + 6 * vectors;
  return {filter.src_pixels() * pixel, 4 * filter.inputs * vectors * kernels.lanes};
}

std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter) {
  return std::make_unique<SparseLayer>(kernels, filter);
}

}  // namespace csgan::cpu
