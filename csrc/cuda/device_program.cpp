#include "cuda/device_program.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <tuple>

#include "core/memory_plan.h"
#include "cuda/block_schedule.h"
#include "cuda/kernels.h"
#include "cuda/packing.h"

namespace csgan::cuda {
namespace {

// In floats, the alignment of everything in a frame.
constexpr size_t kAlignment = 16;

using WindowKey = std::pair<std::array<int32_t, sizeof(Geometry) / sizeof(int32_t)>, bool>;

WindowKey key_of(const Window& window) {
  WindowKey key{{}, window.transposed};
  std::memcpy(key.first.data(), &window.geometry, sizeof(Geometry));
  return key;
}

// 256 frames fill a GPU with a large model. A small one gets more while they fit in 64 MB.
std::vector<uint32_t> choose_capacities(const Device& device, size_t frame_bytes) {
  const size_t budget = std::min(device.memory_bytes / 64, size_t{1} << 30);
  const size_t by_memory =
      std::max((size_t{64} << 20) / frame_bytes, std::min<size_t>(256, budget / frame_bytes));
  const size_t most = std::min<size_t>({by_memory, size_t{8} * device.multiprocessors, 1024});
  std::vector<uint32_t> capacities{1};
  while (capacities.back() * 4 <= most) capacities.push_back(capacities.back() * 4);
  if (capacities.back() * 2 <= most) capacities.push_back(capacities.back() * 2);
  return capacities;
}

// The smallest buffers get places of their own, since steps that share one cannot run side by side.
MemoryPlan plan_frame(const Program& program) {
  constexpr size_t kMostExtraFloats = 2048;  // a frame may have to fit in shared memory
  MemoryPlan plan = plan_memory(program);
  std::vector<size_t> buffers(program.buffers.size());
  std::iota(buffers.begin(), buffers.end(), 0);
  std::stable_sort(buffers.begin(), buffers.end(),
                   [&](size_t a, size_t b) { return plan.strides[a] < plan.strides[b]; });
  const size_t limit = plan.size + kMostExtraFloats;
  for (const size_t buffer : buffers) {
    if (plan.size + plan.strides[buffer] > limit) break;
    plan.offsets[buffer] = plan.size;
    plan.size += plan.strides[buffer];
  }
  return plan;
}

Step bare_step(Kind kind) {
  Step step{};
  step.kind = kind;
  return step;
}

class Translator {
 public:
  Translator(DeviceProgram& target, bool half)
      : target_(target), program_(target.program), half_(half), plan_(plan_frame(program_)) {}

  void run() {
    lay_out_frame();
    target_.first_steps.resize(program_.instructions.size());
    const Footprint whole_frame{{}, {{0, target_.layout.size}}};
    add_block_step(bare_step(Kind::kBegin), whole_frame);
    translate(0, program_.instructions.size(), 0);
    add_block_step(bare_step(Kind::kEnd), whole_frame);
    end_run();
    target_.device_steps = keep<Step>(target_.steps);
    target_.device_phases = keep<Phase>(target_.phases);
  }

 private:
  enum class Role { kLayer, kMisfit, kCorrection };

  template <class Result>
  const Result* keep(const void* data, size_t bytes) {
    target_.memory.push_back(upload(data, bytes, stream_.get()));
    return static_cast<const Result*>(target_.memory.back().get());
  }
  template <class Result, class Value>
  const Result* keep(const std::vector<Value>& values) {
    return keep<Result>(values.data(), values.size() * sizeof(Value));
  }

  template <class Value>
  const Value* constant(int32_t index) {
    if (index == kNone) return nullptr;
    const void*& copy = constants_[index];
    const Constant& source = program_.constants[index];
    if (!copy) copy = keep<Value>(source.data, source.size * sizeof(Value));
    return static_cast<const Value*>(copy);
  }
  Divisor period(int32_t index) const {
    return Divisor::of(index == kNone ? 1 : program_.constants[index].size);
  }
  int32_t offset(int32_t buffer) const {
    return buffer == kNone ? kNone : int32_t(plan_.offsets[buffer]);
  }

  // After the program's buffers come the data steps' y - Ax, and then the frame's state.
  void lay_out_frame() {
    size_t misfit_size = 0;
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.op != Op::kDataStep) continue;
      misfit_size = std::max(misfit_size, plan_.strides[instruction.aux[0]]);
    }
    FrameLayout& layout = target_.layout;
    layout.readings = offset(program_.readings);
    layout.image = offset(program_.image);
    layout.residual = offset(program_.residual);
    layout.state = uint32_t(plan_.size + misfit_size);
    layout.stop = layout.state + sizeof(FrameState) / sizeof(float);
    layout.zeros = layout.state + 4;
    layout.size = layout.state + kAlignment;
    layout.reading_count = uint32_t(program_.reading_count());
    layout.pixel_count = uint32_t(program_.pixel_count());
    layout.state_size = uint32_t(program_.state_size());
    layout.snapshots = program_.snapshots;
  }

  void translate(size_t begin, size_t end, int32_t first_loop_bit) {
    for (size_t index = begin; index < end; ++index) {
      const Instruction& instruction = program_.instructions[index];
      const size_t first_step = target_.first_steps[index] = target_.steps.size();
      if (instruction.op != Op::kRepeat) {
        add_instruction(instruction);
        continue;
      }
      end_run();
      const int32_t loop_bits = std::ilogb(instruction.count) + 1;
      translate(index + 1, index + 1 + instruction.length, first_loop_bit + loop_bits);
      Step step = bare_step(Kind::kLoopEnd);
      step.loop = {int32_t(first_step), instruction.count, first_loop_bit, offset(instruction.src)};
      target_.has_settling_loops |= instruction.src != kNone;
      add(step);
      index += instruction.length;
    }
  }

  void add(const Step& step, const StepInfo& info = {}) {
    end_run();
    target_.steps.push_back(step);
    target_.infos.push_back(info);
  }

  void add_block_step(const Step& step, const Footprint& footprint) {
    if (run_.size() == kMaxBlockSteps) end_run();
    target_.steps.push_back(step);
    target_.infos.emplace_back();
    run_.push_back(footprint);
  }

  void end_run() {
    if (run_.empty()) return;
    const size_t first = target_.steps.size() - run_.size();
    target_.infos[first].block_steps = uint32_t(run_.size());
    schedule_block_steps(&target_.steps[first], run_, block_step_threads(target_.layout));
    run_.clear();
  }

  Footprint footprint_of(const Instruction& instruction) const {
    const auto span = [&](int32_t buffer) {
      return Footprint::Span{plan_.offsets[buffer], plan_.offsets[buffer] + plan_.strides[buffer]};
    };
    Footprint footprint;
    for_each_input(instruction, [&](int32_t buffer) { footprint.reads.push_back(span(buffer)); });
    const Op op = instruction.op;
    if (op == Op::kAdam) footprint.writes = {span(instruction.aux[0]), span(instruction.aux[1])};
    if (instruction.dst != kNone) footprint.writes.push_back(span(instruction.dst));
    const FrameLayout& layout = target_.layout;
    if (op == Op::kFlag || op == Op::kSnapshot) footprint.writes = {{layout.state, layout.stop}};
    return footprint;
  }

  Step start_step(Kind kind, const Instruction& instruction) {
    const Epilogue& epilogue = instruction.epilogue;
    const bool sized_by_src = instruction.dst == kNone || kind == Kind::kSumSquares;
    Step step = bare_step(kind);
    step.src = offset(instruction.src);
    step.size = program_.buffers[sized_by_src ? instruction.src : instruction.dst];
    step.output = {constant<float>(epilogue.bias),
                   period(epilogue.bias),
                   offset(instruction.dst),
                   offset(epilogue.addend),
                   offset(epilogue.gate),
                   offset(epilogue.residual),
                   epilogue.activation,
                   epilogue.alpha,
                   epilogue.scale};
    return step;
  }

  void add_instruction(const Instruction& instruction) {
    switch (instruction.op) {
      case Op::kDense:
      case Op::kDenseTransposed:
        return add_layer(instruction, dense_window(program_.buffers[instruction.src],
                                                   program_.buffers[instruction.dst],
                                                   instruction.op == Op::kDenseTransposed));
      case Op::kConv:
      case Op::kConvTransposed:
        return add_layer(instruction, {instruction.geometry, instruction.op != Op::kConv});
      case Op::kDataStep:
        return add_data_step(instruction);
      case Op::kMap:
        return add_elementwise(Kind::kMap, instruction);
      case Op::kGather:
        return add_elementwise(Kind::kGather, instruction);
      case Op::kResample:
        return add_elementwise(Kind::kResample, instruction);
      case Op::kChannelwise:
        return add_elementwise(Kind::kChannelwise, instruction);
      case Op::kSumSquares:
        return add_elementwise(Kind::kSumSquares, instruction);
      case Op::kAdam:
        return add_elementwise(Kind::kAdam, instruction);
      case Op::kSelect:
        return add_elementwise(Kind::kSelect, instruction);
      case Op::kFlag:
        return add_elementwise(Kind::kFlag, instruction);
      case Op::kSnapshot:
        return add_elementwise(Kind::kSnapshot, instruction);
      case Op::kRecall:
        return add_elementwise(Kind::kRecall, instruction);
      case Op::kKeep:
        return add_elementwise(Kind::kKeep, instruction);
      case Op::kRemainders:
        return add_elementwise(Kind::kRemainders, instruction);
      case Op::kRepeat:
        return;
    }
  }

  void add_elementwise(Kind kind, const Instruction& instruction) {
    Elementwise op{};
    op.weight = constant<float>(instruction.weight);
    op.table = constant<int32_t>(instruction.table);
    op.weight_period = period(kind == Kind::kMap ? instruction.weight : kNone);
    for (int i = 0; i < 3; ++i) op.aux[i] = offset(instruction.aux[i]);
    op.count = instruction.count;
    op.src = instruction.geometry.src;
    if (kind == Kind::kResample) {
      op.dst_height = instruction.geometry.dst.height;
      op.dst_width = Divisor::of(instruction.geometry.dst.width);
      op.dst_channels = Divisor::of(instruction.geometry.dst.channels);
    }
    op.taps = instruction.geometry.kernel;
    for (int i = 0; i < 2; ++i) {
      op.beta[i] = instruction.parameters[i];
      op.log_beta[i] = std::log(op.beta[i]);
    }
    op.epsilon = instruction.parameters[2];
    Step step = start_step(kind, instruction);
    step.elementwise = op;
    is_block_step(step) ? add_block_step(step, footprint_of(instruction)) : add(step);
  }

  // Readings come in the sensor's units, which may be far outside the range of half precision. A
  // product's count marks any other layer that has to stay in float32.
  void add_layer(const Instruction& instruction, const Window& window) {
    const bool half = half_ && instruction.count == 0 && instruction.src != program_.readings &&
                      instruction.weight != program_.matrix;
    add_product(start_step(Kind::kProduct, instruction), window, instruction.weight, half,
                Role::kLayer, {});
  }

  void add_data_step(const Instruction& instruction) {
    const int32_t readings = program_.buffers[instruction.aux[0]];
    const int32_t pixels = program_.buffers[instruction.src];
    StepInfo info;
    if (program_.constants[instruction.weight].size <= kMaxFusedMatrix) {
      info.matrix = constant<float>(instruction.weight);
      info.gain = constant<float>(instruction.table);
    }
    Step misfit = start_step(Kind::kProduct, instruction), correction = misfit;
    misfit.size = readings;
    misfit.output.scale = -1;
    misfit.output.addend = offset(instruction.aux[0]);
    misfit.output.dst = correction.src = int32_t(plan_.size);
    correction.output.residual = misfit.src;
    add_product(misfit, dense_window(pixels, readings, false), instruction.weight, false,
                Role::kMisfit, info);
    add_product(correction, dense_window(readings, pixels, true), instruction.table, false,
                Role::kCorrection, {});
  }

  void add_product(Step step, const Window& window, int32_t weight, bool half, Role role,
                   StepInfo info) {
    const WindowKey key = key_of(window);
    const auto [packed, is_new] = products_.try_emplace({key, weight});
    Product& product = packed->second;
    if (is_new) {
      product = plan_product(window, target_.phases);
      product.zeros = target_.layout.zeros;
      for (const Packing packing : {kPlainPacking, kSplitPacking}) {
        if (packing == kSplitPacking && !target_.device.has_tf32) continue;
        product.weights[packing] =
            keep<uint4>(pack_floats(window, program_.floats(weight), packing));
      }
    }
    if (half && !product.weights[kHalfPacking]) {
      const HalfWeights halves = pack_halves(window, program_.floats(weight));
      product.weights[kHalfPacking] = keep<uint4>(halves.values);
      product.half_scale = halves.scale;
    }
    step.product = product;
    if (!half) step.product.weights[kHalfPacking] = nullptr;

    const auto [shape, is_first] = shapes_.try_emplace({key, half, role}, int(shapes_.size()));
    if (is_first) target_.shapes.push_back(target_.steps.size());
    info.shape = shape->second;
    add(step, info);
  }

  DeviceProgram& target_;
  const Program& program_;
  const bool half_;
  const MemoryPlan plan_;
  const Stream stream_ = make_stream();
  std::vector<Footprint> run_;  // of the block steps that the next one would share a launch with
  std::map<int32_t, const void*> constants_;
  std::map<std::pair<WindowKey, int32_t>, Product> products_;
  std::map<std::tuple<WindowKey, bool, Role>, int> shapes_;
};

}  // namespace

DeviceProgram::DeviceProgram(const Program& source, const Device& gpu, bool half)
    : program(source), device(gpu) {
  Translator(*this, half).run();
  capacities = choose_capacities(device, layout.size * sizeof(float));
}

}  // namespace csgan::cuda
