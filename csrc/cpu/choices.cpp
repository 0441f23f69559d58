#include "cpu/choices.h"

#include "cpu/direct_layer.h"
#include "cpu/matrix_layers.h"
#include "cpu/scatter_layer.h"
#include "cpu/small_layers.h"
#include "cpu/sparse_layer.h"
#include "cpu/winograd_layer.h"

namespace csgan::cpu {
namespace {

// The last three each begin a run of ways: one for each RowForm, for each way to make the taps'
// products, and for each WinogradVariant.
enum Way : int32_t {
  kOnly,
  kDirect,
  kThin,
  kSparse,
  kRows,
  kScatter = kRows + 3,
  kWinograd = 2 * kScatter
};

}  // namespace

Catalogue::Catalogue(const Kernels& kernels, const Program& program, size_t group)
    : kernels_(kernels), program_(program), group_(group) {
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::kDataStep) stepped_.insert({instruction.weight, instruction.table});
  }
}

std::vector<Choice> Catalogue::choices(const Instruction& instruction, size_t frames,
                                       bool after_relu) {
  const bool dense = instruction.op == Op::kDense || instruction.op == Op::kDenseTransposed;
  if (dense && frames == 1) return {for_one_frame(instruction, after_relu)};
  if (instruction.op == Op::kDataStep || (dense && is_stepped(instruction))) {
    return {in_place(instruction, frames)};
  }
  if (!is_filter(instruction.op)) {
    return {{kOnly, small_cost(kernels_, program_, instruction),
             [this, &instruction] { return make_small_layer(kernels_, program_, instruction); }}};
  }

  const Filter filter(program_, instruction);
  std::vector<Choice> choices = products(filter, frames, group_, after_relu);
  if (suits_scatter(filter)) {
    for (const Choice& first : products(tap_products(filter), 1, 1, after_relu)) {
      choices.push_back(
          {kScatter + first.way, scatter_cost(filter, first.cost, frames),
           [this, filter, first] { return make_scatter_layer(kernels_, filter, first.make()); }});
    }
  }
  int32_t way = kWinograd;
  for (const WinogradVariant& variant : winograd_variants(kernels_, filter)) {
    choices.push_back(
        {way++, winograd_cost(kernels_, filter, variant, frames), [this, filter, variant] {
           return make_winograd_layer(kernels_, filter, variant, group_);
         }});
  }
  return choices;
}

// Long rows are fetched fastest, but only the rows that a ReLU picks can be skipped. The sensing
// matrix may be very large, and is not copied.
Choice Catalogue::for_one_frame(const Instruction& instruction, bool after_relu) {
  const Filter filter(program_, instruction);
  const bool in_place = instruction.weight == program_.matrix || is_stepped(instruction);
  RowForm form = filter.transposed ? RowForm::kByInputs : RowForm::kByOutputs;  // as in the file
  if (!in_place) {
    if (filter.outputs > filter.inputs || after_relu)
      form = RowForm::kByInputs;
    else if (filter.outputs < filter.inputs)
      form = RowForm::kByOutputs;
    if (has_relu_gate(instruction.epilogue)) form = RowForm::kGated;
  }
  const bool by_inputs = form == RowForm::kByInputs;
  const bool skips_half = by_inputs ? after_relu : form == RowForm::kGated;
  return {kRows + int32_t(form), row_cost(kernels_, filter, form, skips_half), [=] {
            const size_t rows = by_inputs ? filter.inputs : filter.outputs;
            auto& matrix = matrices_[{filter.weight, rows, by_inputs == filter.transposed}];
            if (!matrix) matrix = std::make_shared<RowMatrix>(kernels_, filter, form, in_place);
            return make_row_layer(kernels_, filter, form, matrix);
          }};
}

// The ways that make all of a filter's multiplies, or all but those by zero.
std::vector<Choice> Catalogue::products(const Filter& filter, size_t frames, size_t most,
                                        bool after_relu) {
  std::vector<Choice> choices;
  for (const bool thin : {false, true}) {
    choices.push_back(
        {thin ? kThin : kDirect, direct_cost(kernels_, filter, thin, frames),
         [this, filter, thin, most] { return make_direct_layer(kernels_, filter, thin, most); }});
  }
  if (after_relu && filter.is_pointwise()) {
    choices.push_back({kSparse, sparse_cost(kernels_, filter),
                       [this, filter] { return make_sparse_layer(kernels_, filter); }});
  }
  return choices;
}

Choice Catalogue::in_place(const Instruction& instruction, size_t frames) const {
  return {kOnly,
          {1.4 * instruction_work(program_, instruction) / kernels_.lanes,
           4.0 * program_.constants[instruction.weight].size},
          [this, &instruction, frames] {
            return make_matrix_layer(kernels_, program_, instruction, frames == 1);
          }};
}

}  // namespace csgan::cpu
