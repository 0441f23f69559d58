#include "cpu/plan.h"

#include <cstring>

#include "core/demands.h"
#include "cpu/choices.h"
#include "cpu/small_layers.h"

namespace csgan::cpu {
namespace {

// Enough frames to share each fetch of the weights well. More would only push the activations out
// of the cache, or make an instruction so long that an interrupt has to wait for it.
size_t choose_group(const Program& program, const MemoryPlan& memory) {
  constexpr double kMaxFloats = 4 << 20, kMaxInstructionWork = 2e9;
  constexpr double kCachedFloats = 64 << 10;
  const double floats = std::clamp<double>(program.file.size() / 4, kCachedFloats, kMaxFloats);
  double frames = std::min<double>(kMaxGroup, floats / memory.size);
  for (const Instruction& instruction : program.instructions) {
    frames = std::min(frames, kMaxInstructionWork / (instruction_work(program, instruction) + 1));
  }
  return std::max<size_t>(1, size_t(frames));
}

bool writes(const Instruction& instruction, int32_t buffer) {
  const bool is_moment = buffer == instruction.aux[0] || buffer == instruction.aux[1];
  return buffer == instruction.dst || (instruction.op == Op::kAdam && is_moment);
}

size_t find_cold_end(const Program& program) {
  size_t end = 0, loop_end = 0;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const bool loops = instruction.op == Op::kRepeat;
    loop_end = std::max(loop_end, index + 1 + (loops ? instruction.length : 0));
    if (writes(instruction, program.image) || writes(instruction, program.residual) ||
        instruction.op == Op::kFlag || instruction.op == Op::kSnapshot) {
      end = loop_end;
    }
  }
  return end;
}

bool only_scales_and_adds(const Epilogue& epilogue) {
  return epilogue.addend != kNone && epilogue.bias == kNone && epilogue.gate == kNone &&
         epilogue.residual == kNone && epilogue.activation == Activation::kIdentity;
}

// A program that needs the misfit writes the data step as its two halves. Joined, they fetch the
// matrix once.
void join_data_steps(const Program& program, const MemoryPlan& memory, std::vector<Step>& steps) {
  const auto overlap = [&](int32_t a, int32_t b) {
    return memory.offsets[a] < memory.offsets[b] + memory.strides[b] &&
           memory.offsets[b] < memory.offsets[a] + memory.strides[a];
  };
  std::set<size_t> loop_ends;
  for (size_t index = 0; index + 1 < steps.size(); ++index) {
    Instruction& first = steps[index].instruction;
    const Instruction& second = steps[index + 1].instruction;
    if (first.op == Op::kRepeat) loop_ends.insert(index + first.length);
    const bool halves = first.op == Op::kDense && second.op == Op::kDenseTransposed &&
                        first.weight == program.matrix && second.weight == first.weight &&
                        only_scales_and_adds(first.epilogue) && first.epilogue.scale == -1 &&
                        only_scales_and_adds(second.epilogue) && second.src == first.dst &&
                        second.epilogue.addend == first.src;
    if (!halves || loop_ends.count(index) || overlap(second.dst, first.epilogue.addend)) continue;
    first.op = Op::kDataStep;
    first.table = first.weight;
    first.aux[0] = first.epilogue.addend;
    first.aux[1] = first.dst;
    first.dst = second.dst;
    first.epilogue.scale = second.epilogue.scale;
    steps[index + 1].joined = true;
  }
}

bool has_layer(const Step& step) {
  const Op op = step.instruction.op;
  return !step.joined && op != Op::kRepeat && op != Op::kSnapshot && op != Op::kRecall &&
         op != Op::kKeep && op != Op::kRemainders;
}

// Equal for the filters that can share a layer, as unrolled iterations do.
std::vector<int32_t> layer_key(const Program& program, const Instruction& instruction) {
  std::vector<int32_t> key(sizeof(Geometry) / sizeof(int32_t));
  std::memcpy(key.data(), &instruction.geometry, sizeof(Geometry));
  key.insert(key.end(),
             {int32_t(instruction.op), instruction.weight, program.buffers[instruction.src]});
  return key;
}

}  // namespace

class Planner {
 public:
  Planner(Plan& plan, size_t shuffle)
      : plan_(plan),
        program_(plan.program),
        shuffle_(shuffle),
        group_(choose_group(program_, plan.memory)),
        runs_(run_counts(program_)),
        catalogue_(plan.kernels, program_, group_) {}

  void run() {
    fill(plan_.single_, 1);
    fill(plan_.grouped_, group_);
    plan_.frame_cycles_ = cycles(plan_.single_, 1);
    plan_.sharing_gain_ = plan_.frame_cycles_ / std::max(1.0, cycles(plan_.single_, 1, true));
    size_t& least = plan_.least_grouped_;
    while (least < group_ && cycles(plan_.grouped_, least) > least * plan_.frame_cycles_) ++least;
  }

 private:
  double cycles(const Schedule& schedule, size_t frames, bool shared = false) const {
    double total = 0;
    for (size_t index = 0; index < runs_.size(); ++index) {
      const double layer = schedule.steps[index].cost.cycles(frames, plan_.bandwidth);
      total += runs_[index] * layer / (shared ? count_parts(layer) : 1);
    }
    return total;
  }

  void fill(Schedule& schedule, size_t frames) {
    schedule.frames = frames;
    for (const Instruction& instruction : program_.instructions) {
      schedule.steps.push_back({instruction, instruction_effort(program_, instruction)});
    }
    if (frames == 1) join_data_steps(program_, plan_.memory, schedule.steps);
    std::set<int32_t> rectified;  // the buffers that a ReLU wrote last
    for (Step& step : schedule.steps) {
      if (!has_layer(step)) continue;
      const Instruction& instruction = step.instruction;
      const Epilogue& epilogue = instruction.epilogue;
      const Choice choice = choose(instruction, frames, rectified.count(instruction.src));
      rectified.erase(instruction.dst);
      if (epilogue.activation == Activation::kRelu && epilogue.residual == kNone) {
        rectified.insert(instruction.dst);
      }
      step.cost = choice.cost;
      step.layer = layer_for(instruction, choice);
      step.period = epilogue_period(program_, instruction);
      step.bias = bias_for(epilogue.bias, step.period);
      schedule.scratch_size = std::max(schedule.scratch_size, step.layer->scratch_size(frames));
    }
  }

  Choice choose(const Instruction& instruction, size_t frames, bool after_relu) {
    if (!is_filter(instruction.op)) return catalogue_.choices(instruction, frames, after_relu)[0];
    const auto [entry, is_new] =
        chosen_.try_emplace({layer_key(program_, instruction), frames, after_relu,
                             has_relu_gate(instruction.epilogue)});
    if (!is_new) return entry->second;
    const std::vector<Choice> choices = catalogue_.choices(instruction, frames, after_relu);
    // Small batches and a thread's share leave groups part full. Weights that only a full group
    // repays would cost those far more than they gain it.
    constexpr size_t kUsualGroup = 8;
    const size_t usual = std::min(frames, kUsualGroup);
    const auto is_cheaper = [&](const Choice& a, const Choice& b) {
      return a.cost.cycles(usual, plan_.bandwidth) < b.cost.cycles(usual, plan_.bandwidth);
    };
    return entry->second = shuffle_ ? choices[(shuffle_ + 7 * instruction.dst) % choices.size()]
                                    : *std::min_element(choices.begin(), choices.end(), is_cheaper);
  }

  // The two schedules share their equal layers too.
  const Layer* layer_for(const Instruction& instruction, const Choice& choice) {
    const auto make = [&] { return plan_.layers_.emplace_back(choice.make()).get(); };
    if (!is_filter(instruction.op)) return make();
    const Layer*& layer = shared_[{layer_key(program_, instruction), choice.way}];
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
  const size_t shuffle_, group_;
  const std::vector<double> runs_;
  Catalogue catalogue_;
  std::map<std::tuple<std::vector<int32_t>, size_t, bool, bool>, Choice> chosen_;
  std::map<std::pair<std::vector<int32_t>, int32_t>, const Layer*> shared_;
};

Plan::Plan(const Kernels& chosen, const Program& given, size_t shuffle)
    : kernels(chosen),
      program(given),
      memory(plan_memory(given)),
      shuffled(shuffle > 0),
      bandwidth(bytes_per_cycle(given.file.size())),
      cold_end(find_cold_end(given)) {
  Planner(*this, shuffle).run();
}

}  // namespace csgan::cpu
