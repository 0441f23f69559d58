#include "cpu/row_layer.h"

namespace csgan::cpu {
namespace {

constexpr size_t kMaxPixels = 24;  // in all the frames of a call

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
      : kernels_(kernels),
        filter_(filter),
        form_(form),
        pixels_(filter.src_size() / filter.inputs),
        matrix_(std::move(matrix)) {}

  size_t scratch_size(size_t frames) const override {
    return frames * pixels_ * matrix_->rows.count * sizeof(Entry) / sizeof(float);
  }

  void run(const Call& call) const override {
    call.share_range(filter_.outputs, kCacheLineFloats, [&](Range outputs, float* scratch) {
      run_outputs(call, outputs, reinterpret_cast<Entry*>(scratch));
    });
  }

 private:
  struct Pixel {
    const float* src;
    float* dst;
    const Entry *next, *end;  // the rows that it still needs
  };

  void run_outputs(const Call& call, Range outputs, Entry* entries) const {
    Pixel pixels[kMaxPixels];
    const size_t count = call.frames * pixels_;
    for (size_t frame = 0; frame < call.frames; ++frame) {
      for (size_t pixel = 0; pixel < pixels_; ++pixel) {
        const float* const src =
            call.src + frame * frame_stride(filter_.src_size()) + pixel * filter_.inputs;
        const size_t offset = frame * frame_stride(filter_.dst_size()) + pixel * filter_.outputs;
        const Entry* const first = entries;
        entries = list_rows(call, src, offset, outputs, entries);
        pixels[frame * pixels_ + pixel] = {src, call.out.dst + offset, first, entries};
        std::fill_n(call.out.dst + offset + outputs.begin, outputs.size(), 0.0f);
      }
    }
    // The pixels take turns on a block of rows while it is in L2. Each leaves an incomplete set of
    // rows for the next block, so the blocks change no result.
    constexpr size_t kBlockFloats = 40 * 1024;
    const size_t rows = matrix_->rows.count;
    const size_t block = count == 1 ? rows : divide_up(kBlockFloats, matrix_->length);
    for (size_t limit = block; limit < rows + block; limit += block) {
      for (Pixel* pixel = pixels; pixel != pixels + count; ++pixel) {
        const Entry* end = limit >= rows ? pixel->end : pixel->next;
        while (pixel->end - end >= kRowsAtOnce && end[kRowsAtOnce - 1].index < limit)
          end += kRowsAtOnce;
        multiply(*pixel, outputs, end - pixel->next);
        pixel->next = end;
      }
    }
    for (size_t frame = 0; frame < call.frames; ++frame) {
      for (size_t start = 0; start < filter_.dst_size(); start += filter_.outputs) {
        finish_in_place(kernels_, call, filter_.dst_size(), frame,
                        {start + outputs.begin, start + outputs.end});
      }
    }
  }

  Entry* list_rows(const Call& call, const float* src, size_t offset, Range outputs,
                   Entry* next) const {
    if (form_ == RowForm::kByInputs) return list_entries(src, {0, filter_.inputs}, next);
    if (form_ == RowForm::kGated) return list_entries(call.out.gate + offset, outputs, next);
    for (size_t output = outputs.begin; output < outputs.end; ++output)
      next++->index = uint32_t(output);
    return next;
  }

  void multiply(const Pixel& pixel, Range outputs, size_t count) const {
    const Strided<const float> rows = matrix_->rows;
    if (form_ == RowForm::kByInputs) {
      kernels_.add_rows(rows.data + outputs.begin, rows.stride, outputs.size(), pixel.next, count,
                        pixel.dst + outputs.begin);
    } else {
      kernels_.dot_rows(rows.data, rows.stride, matrix_->length, pixel.next, count, pixel.src,
                        pixel.dst);
    }
  }

  const Kernels& kernels_;
  const Filter filter_;
  const RowForm form_;
  const size_t pixels_;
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

bool suits_rows(const Filter& filter, size_t frames) {
  for (const Axis& axis : {filter.y, filter.x}) {
    if (axis.kernel != 1 || axis.stride != 1 || axis.padding != 0 || axis.src != axis.dst) {
      return false;
    }
  }
  return frames * filter.y.src * filter.x.src <= kMaxPixels;
}

Cost row_cost(const Kernels& kernels, const Filter& filter, RowForm form, bool skips_half,
              size_t frames) {
  const bool by_inputs = form == RowForm::kByInputs;
  const double pixels = filter.y.src * filter.x.src,
               rows = by_inputs ? filter.inputs : filter.outputs;
  const double vectors = divide_up(by_inputs ? filter.outputs : filter.inputs, kernels.lanes);
  const double used = skips_half ? rows / 2 : rows;
  // Each multiply-add needs a load of its own, and each set of rows must be set up.
  return {pixels * (used * (1.7 * vectors + 12) + 3 * rows + 200),
          4 * (frames * pixels > 1 ? rows : used) * vectors * kernels.lanes};
}

std::unique_ptr<Layer> make_row_layer(const Kernels& kernels, const Filter& filter, RowForm form,
                                      std::shared_ptr<const RowMatrix> matrix) {
  return std::make_unique<RowLayer>(kernels, filter, form, std::move(matrix));
}

}  // namespace csgan::cpu
