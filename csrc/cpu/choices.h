// The ways in which an instruction could be computed, and what each would cost.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "cpu/row_layer.h"

namespace csgan::cpu {

struct Choice {
  int32_t way;  // equal for the choices that make equal layers
  Cost cost;
  std::function<std::unique_ptr<Layer>()> make;
};

// Must outlive the making of its choices.
class Catalogue {
 public:
  // `group` is the most frames that any layer will run at once.
  Catalogue(const Kernels& kernels, const Program& program, size_t group);

  // At least one. `after_relu` says that about half of src is zero.
  std::vector<Choice> choices(const Instruction& instruction, size_t frames, bool after_relu);

 private:
  Choice for_one_frame(const Instruction& instruction, bool after_relu);
  std::vector<Choice> products(const Filter& filter, size_t frames, size_t most, bool after_relu);
  Choice in_place(const Instruction& instruction, size_t frames) const;
  bool is_stepped(const Instruction& instruction) const {
    return stepped_.count(instruction.weight);
  }

  const Kernels& kernels_;
  const Program& program_;
  const size_t group_;
  std::set<int32_t> stepped_;  // the constants of data steps
  // By their weights, their rows, and whether the rows are those of the file.
  std::map<std::tuple<const float*, size_t, bool>, std::shared_ptr<const RowMatrix>> matrices_;
};

inline bool has_relu_gate(const Epilogue& epilogue) {
  return epilogue.gate != kNone && epilogue.activation == Activation::kRelu;
}

constexpr bool is_filter(Op op) { return op <= Op::kConvTransposed; }

}  // namespace csgan::cpu
