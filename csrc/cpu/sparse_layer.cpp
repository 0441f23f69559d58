#include "cpu/sparse_layer.h"

namespace csgan::cpu {
namespace {

constexpr size_t kMaxRows = 24;

// Several rows take the depth in slabs whose weights fit in a 32 KiB L1 beside the sums.
size_t slab_depth(const Kernels& kernels, size_t depth, size_t rows) {
  return rows == 1 ? depth : 20 * 1024 / (sizeof(float) * kSparsePanelVectors * kernels.lanes);
}

// The floats of scratch that hold `count` entries, in whole cache lines.
size_t entry_floats(size_t count) {
  return round_up((count + kEntriesAhead) * sizeof(Entry) / sizeof(float), 16);
}

// Lists the non-zeros among values[begin, end) from `next` on, and returns where the list ends.
// There is no branch, since which are zero cannot be predicted.
Entry* list_entries(const float* values, size_t begin, size_t end, Entry* next) {
  for (size_t index = begin; index < end; ++index) {
    const float value = values[index];
    *next = {uint32_t(index), value};
    next += value != 0;
  }
  return next;
}

class SparseLayer final : public Layer {
 public:
  SparseLayer(const Kernels& kernels, const Filter& filter,
              std::shared_ptr<const SparseWeights> weights)
      : kernels_(kernels),
        filter_(filter),
        pixels_(filter.src_size() / filter.inputs),
        weights_(std::move(weights)) {}

  size_t scratch_size(size_t frames) const override {
    const size_t rows = frames * pixels_, depth = filter_.inputs;
    return rows * weights_->layout.panel_width + entry_floats(rows * depth) +
           rows * divide_up(depth, slab_depth(kernels_, depth, rows)) + 1;
  }

  void run(const Call& call) const override {
    const size_t rows = call.frames * pixels_, depth = filter_.inputs;
    const float* starts[kMaxRows];
    int32_t targets[kMaxRows];
    for (size_t frame = 0, row = 0; frame < call.frames; ++frame) {
      for (size_t pixel = 0; pixel < pixels_; ++pixel, ++row) {
        starts[row] = call.src + frame * frame_stride(filter_.src_size()) + pixel * depth;
        targets[row] = int32_t(frame * frame_stride(filter_.dst_size()) + pixel * filter_.outputs);
      }
    }
    float* const lists = call.scratch + rows * weights_->layout.panel_width;
    Entry* const entries = reinterpret_cast<Entry*>(lists);
    uint32_t* const bounds = reinterpret_cast<uint32_t*>(lists + entry_floats(rows * depth));
    const size_t slab = slab_depth(kernels_, depth, rows);
    Entry* next = entries;
    uint32_t* bound = bounds;
    *bound = 0;
    for (size_t begin = 0; begin < depth; begin += slab) {
      for (size_t row = 0; row < rows; ++row) {
        next = list_entries(starts[row], begin, std::min(depth, begin + slab), next);
        *++bound = uint32_t(next - entries);
      }
    }
    std::fill_n(next, kEntriesAhead, Entry{});
    kernels_.multiply_sparse(
        {entries, bounds, targets, rows, divide_up(depth, slab), slab, call.scratch},
        weights_->panels(), call.out);
  }

 private:
  const Kernels& kernels_;
  const Filter filter_;
  const size_t pixels_;
  const std::shared_ptr<const SparseWeights> weights_;
};

class GatedLayer final : public Layer {
 public:
  GatedLayer(const Kernels& kernels, std::shared_ptr<const SparseWeights> weights)
      : kernels_(kernels), size_(weights->layout.depth), weights_(std::move(weights)) {}

  size_t scratch_size(size_t) const override {
    return entry_floats(size_) + (size_ + kEntriesAhead) * kernels_.lanes;
  }

  void run(const Call& call) const override {
    Entry* const entries = reinterpret_cast<Entry*>(call.scratch);
    Entry* const end = list_entries(call.out.gate, 0, size_, entries);
    std::fill_n(end, kEntriesAhead, Entry{});
    std::fill_n(call.out.dst, size_, 0.0f);
    kernels_.project_sparse(entries, end - entries, weights_->panels(), call.src,
                            call.scratch + entry_floats(size_), call.out.dst);
    finish_in_place(kernels_, call, size_);
  }

 private:
  const Kernels& kernels_;
  const size_t size_;
  const std::shared_ptr<const SparseWeights> weights_;
};

}  // namespace

SparseWeights::SparseWeights(const Kernels& kernels, const Filter& filter)
    : layout{filter.inputs, filter.outputs, kSparsePanelVectors * kernels.lanes, kernels.lanes},
      values(layout.size()) {
  layout.for_each([&](size_t index, size_t input, size_t output) {
    values.data()[index] = filter.weights_for(0, 0, input)[output * filter.output_step()];
  });
}

bool suits_sparse(const Filter& filter, size_t frames) {
  for (const Axis& axis : {filter.y, filter.x}) {
    if (axis.kernel != 1 || axis.stride != 1 || axis.padding != 0 || axis.src != axis.dst) {
      return false;
    }
  }
  return frames * filter.y.src * filter.x.src <= kMaxRows;
}

Cost sparse_cost(const Kernels& kernels, const Filter& filter, bool after_relu, size_t frames) {
  const size_t pixels = filter.src_size() / filter.inputs, rows = frames * pixels;
  const size_t vectors = divide_up(filter.outputs, kernels.lanes);
  const double entries = filter.inputs * (after_relu ? 0.5 : 1);
  // A multiply-add needs a load of its own, and a short row waits for the one before it. Each slab
  // of a panel ends in a mispredicted branch, and must first come from L2.
  const double slabs = divide_up(filter.inputs, slab_depth(kernels, filter.inputs, rows)) *
                       divide_up(vectors, kSparsePanelVectors);
  const double cycles = entries * std::max(0.625 * vectors, 4.0) +
                        slabs * (50 + (rows > 1 ? 640.0 / rows : 0)) + 2.0 * filter.inputs;
  return {pixels * cycles, 4 * (rows > 1 ? filter.inputs : entries) * vectors * kernels.lanes};
}

std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter,
                                         std::shared_ptr<const SparseWeights> weights) {
  return std::make_unique<SparseLayer>(kernels, filter, std::move(weights));
}

std::unique_ptr<Layer> make_gated_layer(const Kernels& kernels,
                                        std::shared_ptr<const SparseWeights> weights) {
  return std::make_unique<GatedLayer>(kernels, std::move(weights));
}

}  // namespace csgan::cpu
