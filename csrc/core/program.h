// A validated program. pycsgan/runtime/program.py says what each instruction means.
// The records from Epilogue to Instruction are laid out as in the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/aligned_array.h"

namespace csgan {

constexpr int32_t kNone = -1;
constexpr int kMaxRank = 4;
constexpr int kMaxLoopDepth = 4;
constexpr int32_t kTestLoopLimit = 2;
// Beyond this a reading's square overflows float32, so its frame is invalid.
constexpr float kMaxReading = 1e18f;

enum class Op : int32_t {
  kDense,
  kDenseTransposed,
  kConv,
  kConvTransposed,
  kMap,
  kGather,
  kResample,
  kSumSquares,
  kDataStep,
  kAdam,
  kSelect,
  kFlag,
  kSnapshot,
  kRepeat,
  kChannelwise,
  kRecall,
  kKeep,
  kRemainders,
};

enum class Activation : int32_t {
  kIdentity,
  kRelu,
  kLeakyRelu,
  kElu,
  kSoftplus,
  kTanh,
  kSigmoid,
  kUnitClamp,
  kSqrt,
};

struct Epilogue {
  float scale;
  int32_t bias;
  int32_t addend;
  Activation activation;
  float alpha;
  int32_t gate;
  int32_t residual;
};

struct Shape {
  int32_t height;
  int32_t width;
  int32_t channels;
};

struct Pair {
  int32_t y;
  int32_t x;
};

struct Geometry {
  Shape src;
  Shape dst;
  Pair kernel;
  Pair stride;
  Pair padding;
  Pair dilation;
};

struct Instruction {
  Op op;
  int32_t dst;
  int32_t src;
  int32_t aux[3];
  int32_t weight;
  int32_t table;
  Epilogue epilogue;
  Geometry geometry;
  int32_t count;
  int32_t length;
  float parameters[3];
};

struct Constant {
  const void* data;
  size_t size;
  bool is_integer;
};

struct Program {
  AlignedArray<uint8_t> file;    // the constants point into it
  std::vector<int32_t> buffers;  // each one's size
  std::vector<Constant> constants;
  std::vector<Instruction> instructions;
  std::vector<int32_t> shape;
  int32_t readings;  // these three are buffers
  int32_t image;
  int32_t residual;
  int32_t matrix;  // these three are constants
  int32_t test_readings;
  int32_t test_image;
  float test_tolerance;
  size_t snapshots;  // SNAPSHOT instructions run for one frame

  size_t reading_count() const { return buffers[readings]; }
  size_t pixel_count() const { return buffers[image]; }
  // The floats in a frame's state: 1 if the frame was OK, then what KEEP stores. 0 with no KEEP.
  size_t state_size() const;
  // Both give null for kNone.
  const float* floats(int32_t constant) const {
    return constant == kNone ? nullptr : static_cast<const float*>(constants[constant].data);
  }
  const int32_t* integers(int32_t constant) const {
    return constant == kNone ? nullptr : static_cast<const int32_t*>(constants[constant].data);
  }
};

// Calls visit(buffer) for each buffer that `instruction` reads, perhaps more than once.
template <class Visit>
void for_each_input(const Instruction& instruction, Visit visit) {
  const Epilogue& epilogue = instruction.epilogue;
  const bool updates_dst =
      instruction.op == Op::kAdam || instruction.op == Op::kSelect || instruction.op == Op::kRecall;
  for (const int32_t buffer :
       {instruction.src, instruction.aux[0], instruction.aux[1], instruction.aux[2],
        epilogue.addend, epilogue.gate, epilogue.residual, updates_dst ? instruction.dst : kNone}) {
    if (buffer != kNone) visit(buffer);
  }
}

struct NeverSettled {
  bool operator()(int32_t) const { return false; }
};

// Calls visit(index) for instructions [begin, end) in the order in which they run, with each loop
// cut to `loop_limit` passes, and left early if it has a src and settled(src) after a pass. REPEAT
// itself is not visited. Stops, and returns false, as soon as visit does.
template <class Visit, class Settled = NeverSettled>
bool walk(const Program& program, size_t begin, size_t end, int32_t loop_limit, Visit&& visit,
          const Settled& settled = {}) {
  for (size_t index = begin; index < end; ++index) {
    const Instruction& instruction = program.instructions[index];
    if (instruction.op != Op::kRepeat) {
      if (!visit(index)) return false;
      continue;
    }
    for (int32_t pass = 0; pass < instruction.count && pass < loop_limit; ++pass) {
      if (!walk(program, index + 1, index + 1 + instruction.length, loop_limit, visit, settled)) {
        return false;
      }
      if (instruction.src != kNone && settled(instruction.src)) break;
    }
    index += instruction.length;
  }
  return true;
}

// The direct multiply-adds of one run of `instruction` on one frame; at least its size.
double instruction_work(const Program& program, const Instruction& instruction);
// The same for a whole decode of one frame.
double frame_work(const Program& program);
// How often each instruction runs for one frame.
std::vector<double> run_counts(const Program& program);

}  // namespace csgan
