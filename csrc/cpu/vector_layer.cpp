#include "cpu/vector_layer.h"

#include "cpu/entries.h"

namespace csgan::cpu {
namespace {

class VectorLayer final : public Layer {
 public:
  VectorLayer(const Kernels& kernels, std::shared_ptr<const RowMatrix> matrix, bool by_inputs,
              bool gated)
      : kernels_(kernels), matrix_(std::move(matrix)), by_inputs_(by_inputs), gated_(gated) {}

  size_t scratch_size(size_t) const override { return entry_floats(matrix_->rows.count); }

  void run(const Call& call) const override {
    constexpr size_t kLine = kCacheLine / sizeof(float);
    const size_t size = by_inputs_ ? matrix_->length : matrix_->rows.count;
    call.share_range(size, kLine, [&](Range outputs, float* scratch) {
      Entry* const entries = reinterpret_cast<Entry*>(scratch);
      by_inputs_ ? add_rows(call, outputs, entries) : dot_rows(call, outputs, entries);
      finish_in_place(kernels_, call, size, 0, outputs);
    });
  }

 private:
  void add_rows(const Call& call, Range outputs, Entry* entries) const {
    const Strided<const float> rows = matrix_->rows;
    const Entry* const end = list_entries(call.src, {0, rows.count}, entries);
    kernels_.add_rows(rows.data + outputs.begin, rows.stride, outputs.size(), entries,
                      end - entries, call.out.dst + outputs.begin);
  }

  void dot_rows(const Call& call, Range outputs, Entry* entries) const {
    Entry* end = entries;
    if (gated_) {
      end = list_entries(call.out.gate, outputs, entries);
      std::fill_n(call.out.dst + outputs.begin, outputs.size(), 0.0f);
    } else {
      for (size_t output = outputs.begin; output < outputs.end; ++output)
        end++->index = uint32_t(output);
    }
    kernels_.dot_rows(matrix_->rows.data, matrix_->rows.stride, matrix_->length, entries,
                      end - entries, call.src, call.out.dst);
  }

  const Kernels& kernels_;
  const std::shared_ptr<const RowMatrix> matrix_;
  const bool by_inputs_, gated_;
};

}  // namespace

RowMatrix::RowMatrix(const Kernels& kernels, const Filter& filter, bool by_inputs, bool in_place)
    : length(by_inputs ? filter.outputs : filter.inputs),
      rows{filter.weight, by_inputs ? filter.inputs : filter.outputs, length} {
  const bool as_in_file = by_inputs == filter.transposed;
  if (as_in_file && (in_place || length % kernels.lanes == 0)) return;
  const size_t stride = round_up(length, kernels.lanes);
  copy = AlignedArray<float>::streamed(rows.count * stride);
  const size_t row_step = as_in_file ? length : 1, column_step = as_in_file ? 1 : rows.count;
  // A few columns at a time, so that transposing uses the whole of each cache line that it reads.
  constexpr size_t kColumns = 64;
  for (size_t first = 0; first < length; first += kColumns) {
    for (size_t row = 0; row < rows.count; ++row) {
      for (size_t column = first; column < std::min(length, first + kColumns); ++column) {
        copy.data()[row * stride + column] = filter.weight[row * row_step + column * column_step];
      }
    }
  }
  rows = {copy.data(), rows.count, stride};
}

Cost vector_cost(const Kernels& kernels, const Filter& filter, bool skips_half) {
  const double weights = (skips_half ? 0.5 : 1) * filter.inputs * filter.outputs;
  return {1.25 * weights / kernels.lanes, 4 * weights};
}

std::unique_ptr<Layer> make_vector_layer(const Kernels& kernels,
                                         std::shared_ptr<const RowMatrix> matrix, bool by_inputs,
                                         bool gated) {
  return std::make_unique<VectorLayer>(kernels, std::move(matrix), by_inputs, gated);
}

}  // namespace csgan::cpu
