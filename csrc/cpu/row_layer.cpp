#include "cpu/row_layer.h"

namespace csgan::cpu {
namespace {

// Lists the non-zeros from `next` on, and returns where the list ends. There is no branch, since
// which are zero cannot be predicted.
Entry* list_entries(const float* values, Range range, Entry* next) {
  for (size_t index = range.begin; index < range.end; ++index) {
    const float value = values[index];
    *next = {uint32_t(index), value};
    next += value != 0;
  }
  return next;
}

class RowLayer final : public Layer {
 public:
  RowLayer(const Kernels& kernels, const Filter& filter, RowForm form,
           std::shared_ptr<const RowMatrix> matrix)
      : kernels_(kernels), filter_(filter), form_(form), matrix_(std::move(matrix)) {}

  size_t scratch_size(size_t) const override {
    return matrix_->rows.count * sizeof(Entry) / sizeof(float);
  }

  void run(const Call& call) const override {
    call.share_range(filter_.outputs, kCacheLineFloats, [&](Range outputs, float* scratch) {
      run_outputs(call, outputs, reinterpret_cast<Entry*>(scratch));
    });
  }

 private:
  void run_outputs(const Call& call, Range outputs, Entry* entries) const {
    const Strided<const float> rows = matrix_->rows;
    const size_t count = list_rows(call, outputs, entries) - entries;
    float* const dst = call.out.dst;
    std::fill_n(dst + outputs.begin, outputs.size(), 0.0f);
    if (form_ == RowForm::kByInputs) {
      kernels_.add_rows(rows.data + outputs.begin, rows.stride, outputs.size(), entries, count,
                        dst + outputs.begin);
    } else {
      kernels_.dot_rows(rows.data, rows.stride, matrix_->length, entries, count, call.src, dst);
    }
    finish_in_place(kernels_, call, filter_.outputs, {0, 1}, outputs);
  }

  Entry* list_rows(const Call& call, Range outputs, Entry* next) const {
    if (form_ == RowForm::kByInputs) return list_entries(call.src, {0, filter_.inputs}, next);
    if (form_ == RowForm::kGated) return list_entries(call.out.gate, outputs, next);
    for (size_t output = outputs.begin; output < outputs.end; ++output)
      next++->index = uint32_t(output);
    return next;
  }

  const Kernels& kernels_;
  const Filter filter_;
  const RowForm form_;
  const std::shared_ptr<const RowMatrix> matrix_;
};

}  // namespace

RowMatrix::RowMatrix(const Kernels& kernels, const Filter& filter, RowForm form, bool in_place)
    : length(form == RowForm::kByInputs ? filter.outputs : filter.inputs),
      rows{filter.weight, filter.inputs * filter.outputs / length, length} {
  const bool as_in_file = (form == RowForm::kByInputs) == filter.transposed;
  if (as_in_file && (in_place || length % kernels.lanes == 0)) return;
  const size_t stride = round_up(length, kCacheLineFloats);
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

Cost row_cost(const Kernels& kernels, const Filter& filter, RowForm form, bool skips_half) {
  const bool by_inputs = form == RowForm::kByInputs;
  const double rows = by_inputs ? filter.inputs : filter.outputs;
  const double vectors = divide_up(by_inputs ? filter.outputs : filter.inputs, kernels.lanes);
  const double used = skips_half ? rows / 2 : rows;
  // Each multiply-add needs a load of its own, and each set of rows must be set up.
  return {used * (1.7 * vectors + 12) + 3 * rows + 200, 4 * used * vectors * kernels.lanes};
}

std::unique_ptr<Layer> make_row_layer(const Kernels& kernels, const Filter& filter, RowForm form,
                                      std::shared_ptr<const RowMatrix> matrix) {
  return std::make_unique<RowLayer>(kernels, filter, form, std::move(matrix));
}

}  // namespace csgan::cpu
