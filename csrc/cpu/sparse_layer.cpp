#include "cpu/sparse_layer.h"

namespace csgan::cpu {
namespace {

class SparseLayer final : public Layer {
 public:
  SparseLayer(const Kernels& kernels, const Filter& filter)
      : kernels_(kernels),
        layout_{filter.inputs, filter.outputs, kSparsePanelVectors * kernels.lanes, kernels.lanes},
        weights_(layout_.size()) {
    layout_.for_each([&](size_t index, size_t input, size_t output) {
      weights_.data()[index] = filter.weights_for(0, 0, input)[output * filter.output_step()];
    });
  }

  size_t scratch_size(size_t) const override {
    return layout_.depth * sizeof(Entry) / sizeof(float);
  }

  void run(const Call& call) const override {
    Entry* const entries = reinterpret_cast<Entry*>(call.scratch);
    size_t count = 0;
    // Without a branch, since which inputs are zero cannot be predicted.
    for (uint32_t index = 0; index < layout_.depth; ++index) {
      const float value = call.src[index];
      entries[count] = {index, value};
      count += value != 0;
    }
    kernels_.multiply_sparse(entries, count, {weights_.data(), layout_.depth, layout_.columns},
                             call.out);
  }

 private:
  const Kernels& kernels_;
  const PanelLayout layout_;
  const AlignedArray<float> weights_;
};

}  // namespace

std::unique_ptr<Layer> make_sparse_layer(const Kernels& kernels, const Filter& filter) {
  return std::make_unique<SparseLayer>(kernels, filter);
}

}  // namespace csgan::cpu
