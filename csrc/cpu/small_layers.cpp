#include "cpu/small_layers.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "csgan.h"

namespace csgan::cpu {
namespace {

// base^exponent for a whole exponent, several times faster than std::pow.
double whole_power(double base, float exponent) {
  double result = 1;
  for (uint32_t bits = exponent >= 0 && exponent < 1e9f ? uint32_t(exponent) : ~0u; bits;
       bits >>= 1, base *= base) {
    if (bits & 1) result *= base;
  }
  return result;
}

// Four values to a store, since the time goes on working out addresses.
void gather(const int32_t* table, const float* src, float* dst, Range range) {
  size_t index = range.begin;
  for (; index + 4 <= range.end; index += 4) {
    uint64_t pairs[2];
    std::memcpy(pairs, table + index, sizeof pairs);
    const float values[] = {src[uint32_t(pairs[0])], src[pairs[0] >> 32], src[uint32_t(pairs[1])],
                            src[pairs[1] >> 32]};
    std::memcpy(dst + index, values, sizeof values);
  }
  for (; index < range.end; ++index) dst[index] = src[table[index]];
}

// There is no branch, since a mask's gaps cannot be predicted.
void gather_with_gaps(const int32_t* table, const float* src, float* dst, Range range) {
  for (size_t index = range.begin; index < range.end; ++index) {
    const int32_t kept = table[index] < 0 ? 0 : -1;
    int32_t bits;
    std::memcpy(&bits, src + (table[index] & kept), sizeof bits);
    bits &= kept;
    std::memcpy(dst + index, &bits, sizeof bits);
  }
}

bool has_gaps(const Program& program, const Instruction& instruction) {
  if (instruction.op != Op::kGather) return false;
  const int32_t* const table = program.integers(instruction.table);
  return std::any_of(table, table + program.buffers[instruction.dst],
                     [](int32_t index) { return index < 0; });
}

class SmallLayer final : public Layer {
 public:
  SmallLayer(const Kernels& kernels, const Program& program, const Instruction& instruction)
      : kernels_(kernels),
        program_(program),
        instruction_(instruction),
        size_(instruction.dst == kNone ? 1 : program.buffers[instruction.dst]),
        src_size_(instruction.src == kNone ? 0 : program.buffers[instruction.src]),
        has_gaps_(has_gaps(program, instruction)),
        factors_(repeat_constant(program, instruction.op == Op::kMap ? instruction.weight : kNone,
                                 epilogue_period(program, instruction))) {}

  void run(const Call& call) const override {
    // Threads take whole rows of an image, or whole periods of the bias.
    const Op op = instruction_.op;
    const size_t unit = op == Op::kResample ? size_ / instruction_.geometry.dst.height
                        : op == Op::kMap || op == Op::kGather ? call.period
                                                              : size_;
    const bool finishes =
        op == Op::kGather || op == Op::kResample || op == Op::kSumSquares || op == Op::kChannelwise;
    call.share_range(size_, unit, [&](Range range, float*) {
      const Range frames = {0, call.frames};
      if (op == Op::kMap)
        return finish_from(kernels_, call, call.src, factors_.data(), size_, frames, range);
      for (size_t frame = 0; frame < call.frames; ++frame) run_frame(call, frame, range, unit);
      if (finishes) finish_in_place(kernels_, call, size_, frames, range);
    });
  }

 private:
  void run_frame(const Call& call, size_t frame, Range range, size_t unit) const {
    const size_t offset = frame * frame_stride(size_), scalar = frame * frame_stride(1);
    const float* src = call.src ? call.src + frame * frame_stride(src_size_) : nullptr;
    float* dst = call.out.dst ? call.out.dst + offset : nullptr;
    const int32_t* table = program_.integers(instruction_.table);
    switch (instruction_.op) {
      case Op::kGather:
        (has_gaps_ ? gather_with_gaps : gather)(table, src, dst, range);
        break;
      case Op::kResample:
        kernels_.resample(instruction_.geometry, table, program_.floats(instruction_.weight), src,
                          dst, range.begin / unit, range.end / unit);
        break;
      case Op::kChannelwise:
        kernels_.channelwise(instruction_.geometry, program_.floats(instruction_.weight), src, dst);
        break;
      case Op::kSumSquares:
        *dst = kernels_.sum_squares(src, src_size_);
        break;
      case Op::kAdam: {
        const auto [beta1, beta2, epsilon] = instruction_.parameters;
        const float number = call.aux[2][scalar];
        const AdamStep step = {float(call.out.scale / (1 - whole_power(beta1, number))),
                               float(1 / (1 - whole_power(beta2, number))), beta1, beta2, epsilon};
        kernels_.adam(step, src, call.aux[0] + offset, call.aux[1] + offset, dst, size_);
        break;
      }
      case Op::kSelect:
        if (call.aux[0][scalar] < call.aux[1][scalar] && src != dst) std::copy_n(src, size_, dst);
        break;
      default:  // FLAG
        if (!(*src <= call.aux[0][scalar]) && call.statuses[frame] == CSGAN_FRAME_OK) {
          call.statuses[frame] = instruction_.count;
        }
    }
  }

  const Kernels& kernels_;
  const Program& program_;
  const Instruction& instruction_;
  const size_t size_, src_size_;
  const bool has_gaps_;
  const AlignedArray<float> factors_;
};

}  // namespace

size_t epilogue_period(const Program& program, const Instruction& instruction) {
  if (instruction.dst == kNone) return 1;
  const size_t size = program.buffers[instruction.dst];
  size_t period = 1;
  for (const int32_t constant :
       {instruction.epilogue.bias, instruction.op == Op::kMap ? instruction.weight : kNone}) {
    if (constant != kNone) period = std::lcm(period, program.constants[constant].size);
  }
  return std::min(round_up(1024, std::lcm(period, kSlack)), size);
}

AlignedArray<float> repeat_constant(const Program& program, int32_t constant, size_t length) {
  if (constant == kNone) return {};
  AlignedArray<float> repeated(length + kSlack);
  const size_t size = program.constants[constant].size;
  for (size_t start = 0; start < length; start += size) {
    std::copy_n(program.floats(constant), size, repeated.data() + start);
  }
  return repeated;
}

Cost small_cost(const Kernels& kernels, const Program& program, const Instruction& instruction) {
  const double work = instruction_work(program, instruction);
  if (instruction.op == Op::kChannelwise) return {2 * work / kernels.lanes, 4 * work};
  return {instruction.op == Op::kGather ? 2 * work : 4 * work / kernels.lanes, 0};
}

std::unique_ptr<Layer> make_small_layer(const Kernels& kernels, const Program& program,
                                        const Instruction& instruction) {
  return std::make_unique<SmallLayer>(kernels, program, instruction);
}

}  // namespace csgan::cpu
