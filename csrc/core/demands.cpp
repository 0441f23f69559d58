#include "core/demands.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/size_limits.h"

namespace csgan {
namespace {

size_t file_values(const Program& program) { return program.file.size() / sizeof(float); }

size_t memory_limit(const Program& program) {
  return kFreeValues + kValuesPerFileValue * file_values(program);
}

bool is_convolution(Op op) { return op == Op::kConv || op == Op::kConvTransposed; }

// The places at which a convolution's windows stand, and the positions of src and its zeros.
struct Windows {
  double places = 1, padded = 1;

  explicit Windows(const Instruction& instruction) {
    const Geometry& g = instruction.geometry;
    const auto add_axis = [&](int32_t src, int32_t dst, int32_t kernel, int32_t stride,
                              int32_t padding, int32_t dilation) {
      const bool transposed = instruction.op == Op::kConvTransposed;
      const double count = transposed ? double(divide_up(dst, stride)) : dst;
      const double travel = (count - 1) * (transposed ? 1 : stride);
      // A tap that never meets src is left out, so it needs no zeros.
      const double reach = 2.0 * std::abs(padding) + (kernel - 1.0) * dilation;
      places *= count;
      padded *= src + std::min(2 * travel, std::max(0.0, travel + 1 - src) + 2 * reach);
    };
    add_axis(g.src.height, g.dst.height, g.kernel.y, g.stride.y, g.padding.y, g.dilation.y);
    add_axis(g.src.width, g.dst.width, g.kernel.x, g.stride.x, g.padding.x, g.dilation.x);
  }
};

double padded_size(const Instruction& instruction) {
  if (!is_convolution(instruction.op)) return 0;
  return Windows(instruction).padded * instruction.geometry.src.channels;
}

// An estimate of what a back end keeps for a layer: its weights packed in a few ways, the addresses
// of its outputs, and for a transposed convolution a record for each remainder of the stride.
double layer_values(const Program& program, const Instruction& instruction) {
  const Geometry& g = instruction.geometry;
  double values = 16.0 * program.constants[instruction.weight].size;
  const double pixels = 1.0 * g.dst.height * g.dst.width;
  constexpr double kMostListed = 1 << 17;  // for several small frames at once, or for their taps
  if (is_convolution(instruction.op))
    values += std::max(8 * pixels, std::min(48 * pixels, kMostListed));
  if (instruction.op == Op::kConvTransposed) {
    values += std::min(2 * instruction_work(program, instruction) / g.src.channels, kMostListed);
    values += 128.0 * std::min(g.stride.y, g.dst.height) * std::min(g.stride.x, g.dst.width);
  }
  return values;
}

// The same for a bias and a MAP's weight, which are repeated to a common period of whole vectors.
double repeated_values(const Program& program, const Instruction& instruction) {
  size_t period = 1, copies = 0;
  for (const int32_t constant :
       {instruction.epilogue.bias, instruction.op == Op::kMap ? instruction.weight : kNone}) {
    if (constant == kNone) continue;
    period = std::lcm(period, program.constants[constant].size);
    copies += 2;
  }
  return copies ? copies * std::min<size_t>(16 * period, program.buffers[instruction.dst]) : 0;
}

double prepared_values(const Program& program) {
  // Unrolled iterations and tiles share their equal layers.
  std::set<std::array<int32_t, 3 + sizeof(Geometry) / sizeof(int32_t)>> layers;
  double values = 0;
  for (const Instruction& instruction : program.instructions) {
    values += repeated_values(program, instruction);
    if (instruction.op > Op::kConvTransposed) continue;
    decltype(layers)::key_type key = {int32_t(instruction.op), instruction.weight,
                                      program.buffers[instruction.src]};
    std::memcpy(&key[3], &instruction.geometry, sizeof(Geometry));
    if (layers.insert(key).second) values += layer_values(program, instruction);
  }
  return values;
}

void require_within(const Program& program, double needed, double limit, const char* what) {
  if (needed <= limit) return;
  fail(CSGAN_ERROR_FORMAT, "invalid decoder: ", what, " is over ", uint64_t(limit),
       ", which is the limit for a file of ", program.file.size(), " bytes");
}

}  // namespace

size_t workspace_limit(const Program& program) {
  return std::min(kMaxFrameFloats, memory_limit(program));
}

double instruction_effort(const Program& program, const Instruction& instruction) {
  constexpr double kPerElement = 16;  // a product takes a pair of vectors at a time
  const double work = instruction_work(program, instruction);
  if (instruction.op > Op::kConvTransposed && instruction.op != Op::kDataStep) {
    return kPerElement * work;
  }
  const double places = is_convolution(instruction.op) ? Windows(instruction).places : 1;
  return std::max(work, places * program.constants[instruction.weight].size) +
         kPerElement * program.buffers[instruction.dst] + padded_size(instruction);
}

void check_demands(const Program& program) {
  std::vector<double> efforts;
  for (const Instruction& instruction : program.instructions) {
    require_within(program, padded_size(instruction), workspace_limit(program),
                   "the number of values in a convolution's padded input");
    efforts.push_back(instruction_effort(program, instruction));
  }
  require_within(program, program.state_size(), workspace_limit(program),
                 "the number of values in its warm start");
  require_within(program, prepared_values(program), memory_limit(program),
                 "the number of values in its prepared layers");

  double effort = 0;
  walk(program, 0, efforts.size(), kTestLoopLimit, [&](size_t index) {
    effort += efforts[index];
    return true;
  });
  const double values = file_values(program);
  require_within(program, effort, kFreeTestEffort + kTestEffortPerPair * values * values,
                 "the number of multiply-adds in its test frame");
}

}  // namespace csgan
