#include "core/program.h"

namespace csgan {

size_t Program::state_size() const {
  size_t kept = 0;
  for (const Instruction& instruction : instructions) {
    if (instruction.op == Op::kKeep) kept += buffers[instruction.src];
  }
  return kept ? 1 + kept : 0;
}

double instruction_work(const Program& program, const Instruction& instruction) {
  const Geometry& geometry = instruction.geometry;
  const auto weights = [&] { return double(program.constants[instruction.weight].size); };
  switch (instruction.op) {
    case Op::kDense:
    case Op::kDenseTransposed:
    case Op::kChannelwise:
      return weights();
    case Op::kDataStep:
      return 2 * weights();
    case Op::kConv:
      return weights() * geometry.dst.height * geometry.dst.width;
    case Op::kConvTransposed:
      return weights() * geometry.src.height * geometry.src.width +
             program.buffers[instruction.dst];
    case Op::kResample:
      return double(program.buffers[instruction.dst]) * geometry.kernel.y * geometry.kernel.x;
    case Op::kSumSquares:
    case Op::kFlag:
    case Op::kSnapshot:
    case Op::kKeep:
      return program.buffers[instruction.src];
    case Op::kRepeat:
      return 0;
    default:
      return program.buffers[instruction.dst];
  }
}

double frame_work(const Program& program) {
  const std::vector<double> runs = run_counts(program);
  double work = 0;
  for (size_t index = 0; index < runs.size(); ++index) {
    work += runs[index] * instruction_work(program, program.instructions[index]);
  }
  return work;
}

std::vector<double> run_counts(const Program& program) {
  std::vector<double> runs(program.instructions.size(), 1.0);
  for (size_t index = 0; index < runs.size(); ++index) {
    const Instruction& loop = program.instructions[index];
    if (loop.op != Op::kRepeat) continue;
    for (int32_t inside = 1; inside <= loop.length; ++inside) runs[index + inside] *= loop.count;
  }
  return runs;
}

}  // namespace csgan
