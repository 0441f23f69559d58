#include "cpu/plan.h"

#include <cstring>
#include <functional>
#include <set>
#include <tuple>

#include "core/demands.h"
#include "cpu/direct_layer.h"
#include "cpu/matrix_layers.h"
#include "cpu/scatter_layer.h"
#include "cpu/small_layers.h"
#include "cpu/sparse_layer.h"
#include "cpu/winograd_layer.h"

namespace csgan::cpu {
namespace {

bool is_filter(Op op) { return op <= Op::kConvTransposed; }

bool has_layer(Op op) {
  return op != Op::kRepeat && op != Op::kSnapshot && op != Op::kRecall && op != Op::kKeep &&
         op != Op::kRemainders;
}

// Enough frames to share each fetch of the weights well, short of a large workspace or of a single
// instruction so long that an interrupt has to wait for it.
size_t choose_group(const Program& program, const MemoryPlan& memory) {
  constexpr double kMaxFrames = 24, kMaxFloats = 4 << 20, kMaxInstructionWork = 2e9;
  double frames = std::min(kMaxFrames, kMaxFloats / memory.size);
  for (const Instruction& instruction : program.instructions) {
    frames = std::min(frames, kMaxInstructionWork / (instruction_work(program, instruction) + 1));
  }
  return std::max<size_t>(1, size_t(frames));
}

// How fast weights arrive, going by the cache that the whole program's weights fit in.
double choose_bytes_per_cycle(const Program& program) {
  const size_t bytes = program.file.size();
  return bytes < (200 << 10) ? 50 : bytes < (8 << 20) ? 30 : 8;
}

// Winograd's variants follow kWinograd.
enum Way : int32_t { kInPlace, kDirect, kThin, kSparse, kGated, kScatter, kWinograd };

// One way to compute a filter.
struct Choice {
  int32_t way;
  Cost cost;
  std::function<std::unique_ptr<Layer>()> make;
};

}  // namespace

class Planner {
 public:
  explicit Planner(Plan& plan)
      : plan_(plan),
        program_(plan.program),
        kernels_(plan.kernels),
        group_(choose_group(program_, plan.memory)),
        bytes_per_cycle_(choose_bytes_per_cycle(program_)),
        runs_(run_counts(program_)) {
    for (const Instruction& instruction : program_.instructions) {
      uses_.emplace(instruction.weight, instruction.op);
      if (instruction.op == Op::kDataStep) uses_.emplace(instruction.table, instruction.op);
    }
  }

  void run() {
    std::vector<Cost> single_costs, grouped_costs;
    plan_.single_ = make_schedule(1, single_costs);
    plan_.grouped_ = make_schedule(group_, grouped_costs);
    size_t& least = plan_.least_grouped_;
    while (least < group_ && cycles(grouped_costs, least) > least * cycles(single_costs, 1)) {
      ++least;
    }
  }

 private:
  double cycles(const std::vector<Cost>& costs, size_t frames) const {
    double total = 0;
    for (size_t index = 0; index < costs.size(); ++index) {
      total += runs_[index] * costs[index].cycles(frames, bytes_per_cycle_);
    }
    return total;
  }

  Schedule make_schedule(size_t frames, std::vector<Cost>& costs) {
    Schedule schedule = {frames, {}};
    std::set<int32_t> rectified;  // the buffers that a ReLU wrote last
    for (const Instruction& instruction : program_.instructions) {
      Step& step = schedule.steps.emplace_back();
      costs.emplace_back();
      step.effort = instruction_effort(program_, instruction);
      if (!has_layer(instruction.op)) continue;
      const Choice choice = choose(instruction, frames, rectified.count(instruction.src));
      rectified.erase(instruction.dst);
      if (instruction.epilogue.activation == Activation::kRelu &&
          instruction.epilogue.residual == kNone) {
        rectified.insert(instruction.dst);
      }
      costs.back() = choice.cost;
      step.layer = layer_for(instruction, choice);
      step.period = epilogue_period(program_, instruction);
      step.bias = bias_for(instruction.epilogue.bias, step.period);
      schedule.scratch_size = std::max(schedule.scratch_size, step.layer->scratch_size(frames));
    }
    return schedule;
  }

  Choice choose(const Instruction& instruction, size_t frames, bool after_relu) {
    const bool dense = instruction.op == Op::kDense || instruction.op == Op::kDenseTransposed;
    const bool senses = instruction.weight == program_.matrix && frames == 1;
    if (instruction.op == Op::kDataStep ||
        (dense && (senses || used_by(instruction, Op::kDataStep)))) {
      return in_place(instruction, frames);
    }
    if (!is_filter(instruction.op)) {
      return {0, {}, [&] { return make_small_layer(kernels_, program_, instruction); }};
    }
    if (dense && frames == 1) return choose_for_one_vector(instruction, after_relu);
    const Filter filter(program_, instruction);
    std::vector<Choice> choices = products(filter, frames, group_, after_relu);
    for (const WinogradVariant variant : winograd_variants(filter)) {
      choices.push_back({kWinograd + 2 * variant.points + variant.shared,
                         winograd_cost(kernels_, filter, variant), [this, filter, variant] {
                           return make_winograd_layer(kernels_, filter, variant, group_);
                         }});
    }
    if (suits_scatter(filter)) {
      const Choice first = cheapest(products(tap_products(filter), 1, 1, after_relu), 1);
      choices.push_back({kScatter, scatter_cost(filter, first.cost, frames), [this, filter, first] {
                           return make_scatter_layer(kernels_, filter, first.make());
                         }});
    }
    return cheapest(choices, frames);
  }

  // One frame's time in a dense layer goes on fetching the weights. Read in place they have no
  // padding, and serve a backward pass from the same cache lines; but packed, the half of them
  // that meets a ReLU's zeros is not fetched at all, in either direction.
  Choice choose_for_one_vector(const Instruction& instruction, bool after_relu) {
    const Filter filter(program_, instruction);
    const Epilogue& epilogue = instruction.epilogue;
    const size_t row = filter.transposed ? filter.outputs : filter.inputs;
    if (filter.transposed && epilogue.gate != kNone && epilogue.activation == Activation::kRelu) {
      const Filter forward = filter.dense_adjoint();
      return {kGated, sparse_cost(kernels_, forward, true, 1),
              [this, forward] { return make_gated_layer(kernels_, sparse_weights(forward)); }};
    }
    // A short row spends its time on the sum across lanes.
    const size_t least_row = used_by(instruction, Op::kDenseTransposed) ? 128 : 256;
    const bool skips_zeros = after_relu && !filter.transposed;
    if (!skips_zeros && row >= least_row && used_by(instruction, Op::kDense)) {
      return in_place(instruction, 1);
    }
    return sparse(filter, 1, after_relu);
  }

  // The ways that make all of a filter's multiplies, or all but those by zero.
  std::vector<Choice> products(const Filter& filter, size_t frames, size_t most, bool after_relu) {
    std::vector<Choice> choices;
    for (const bool thin : {false, true}) {
      choices.push_back(
          {thin ? kThin : kDirect, direct_cost(kernels_, filter, thin, frames),
           [this, filter, thin, most] { return make_direct_layer(kernels_, filter, thin, most); }});
    }
    if (after_relu && suits_sparse(filter, frames)) choices.push_back(sparse(filter, frames, true));
    return choices;
  }

  Choice sparse(const Filter& filter, size_t frames, bool after_relu) {
    return {kSparse, sparse_cost(kernels_, filter, after_relu, frames),
            [this, filter] { return make_sparse_layer(kernels_, filter, sparse_weights(filter)); }};
  }

  Choice in_place(const Instruction& instruction, size_t frames) const {
    return {kInPlace,
            {0.7 * instruction_work(program_, instruction) / kernels_.lanes,
             4.0 * program_.constants[instruction.weight].size},
            [this, &instruction, frames] {
              return make_matrix_layer(kernels_, program_, instruction, frames == 1);
            }};
  }

  Choice cheapest(const std::vector<Choice>& choices, size_t frames) const {
    return *std::min_element(choices.begin(), choices.end(), [&](const Choice& a, const Choice& b) {
      return a.cost.cycles(frames, bytes_per_cycle_) < b.cost.cycles(frames, bytes_per_cycle_);
    });
  }

  bool used_by(const Instruction& instruction, Op op) const {
    return uses_.count({instruction.weight, op}) > 0;
  }

  std::shared_ptr<const SparseWeights> sparse_weights(const Filter& filter) {
    auto& weights = sparse_weights_[{filter.weight, filter.inputs, filter.transposed}];
    return weights ? weights : weights = std::make_shared<SparseWeights>(kernels_, filter);
  }

  // Unrolled iterations, and the two schedules, share the packed weights of equal layers.
  const Layer* layer_for(const Instruction& instruction, const Choice& choice) {
    const auto make = [&] { return plan_.layers_.emplace_back(choice.make()).get(); };
    if (!is_filter(instruction.op)) return make();
    std::vector<int32_t> key(sizeof(Geometry) / sizeof(int32_t));
    std::memcpy(key.data(), &instruction.geometry, sizeof(Geometry));
    key.insert(key.end(), {int32_t(instruction.op), instruction.weight,
                           program_.buffers[instruction.src], choice.way});
    const Layer*& layer = shared_[key];
    return layer ? layer : layer = make();
  }

  const float* bias_for(int32_t constant, size_t period) {
    if (constant == kNone) return nullptr;
    AlignedArray<float>& bias = plan_.biases_[{constant, period}];
    if (!bias.data()) bias = repeat_constant(program_, constant, period);
    return bias.data();
  }

  Plan& plan_;
  const Program& program_;
  const Kernels& kernels_;
  const size_t group_;
  const double bytes_per_cycle_;
  const std::vector<double> runs_;
  std::set<std::pair<int32_t, Op>> uses_;  // of constants as matrices
  std::map<std::vector<int32_t>, const Layer*> shared_;
  std::map<std::tuple<const float*, size_t, bool>, std::shared_ptr<const SparseWeights>>
      sparse_weights_;
};

Plan::Plan(const Kernels& chosen, const Program& given)
    : kernels(chosen), program(given), memory(plan_memory(given)), work(frame_work(given)) {
  Planner(*this).run();
}

}  // namespace csgan::cpu
