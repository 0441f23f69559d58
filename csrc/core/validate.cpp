#include "core/validate.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/size_limits.h"

namespace csgan {
namespace {

// A product of sizes from the file. A double cannot wrap round to a plausible value.
template <class... Sizes>
double product(Sizes... sizes) {
  return (1.0 * ... * sizes);
}

double volume(const Shape& shape) { return product(shape.height, shape.width, shape.channels); }

bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

enum Field : unsigned {
  kDst = 1,
  kSrc = 2,
  kWeight = 4,
  kTable = 8,
  kEpilogue = 16,
  kInPlace = 32,  // dst may be an input too
  kProduct = kDst | kSrc | kEpilogue,
};

class Validator {
 public:
  explicit Validator(const Program& program)
      : program_(program), written_(program.buffers.size()) {}

  size_t run() {
    check_storage();
    check_ports();
    written_[program_.readings] = true;
    check_range(0, program_.instructions.size(), 0);
    place_ = "its outputs";
    require(written_[program_.image] && written_[program_.residual], "one is never written");
    require(recalled_ == kept_, "a warm start would recall ", recalled_, " values, of ", kept_,
            " that are kept");
    return check_totals();
  }

 private:
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) fail(CSGAN_ERROR_FORMAT, "invalid decoder: ", place_, ": ", parts...);
  }

  int32_t buffer_size(int32_t buffer) const {
    require(within(buffer, 0, int64_t(program_.buffers.size()) - 1), "there is no buffer ", buffer);
    return program_.buffers[buffer];
  }
  void expect_buffer(int32_t buffer, double size, const char* role) const {
    require(buffer_size(buffer) == size, role, " has the wrong size, ", buffer_size(buffer));
  }
  size_t constant_size(int32_t constant, bool is_integer = false) const {
    require(within(constant, 0, int64_t(program_.constants.size()) - 1), "there is no constant ",
            constant);
    require(program_.constants[constant].is_integer == is_integer, "constant ", constant,
            " has the wrong type");
    return program_.constants[constant].size;
  }
  void expect_constant(int32_t constant, double size, const char* role,
                       bool is_integer = false) const {
    const size_t actual = constant_size(constant, is_integer);
    require(double(actual) == size, role, " has the wrong size, ", actual);
  }
  void expect_repeating(int32_t constant, int32_t buffer, const char* role) const {
    require(constant == kNone || buffer_size(buffer) % constant_size(constant) == 0,
            "the length of ", role, " does not divide that of dst");
  }
  void expect_positions(const int32_t* positions, size_t count, int32_t least, int32_t end) const {
    for (size_t index = 0; index < count; ++index) {
      require(within(positions[index], least, end - 1), "its table points outside src");
    }
  }

  void check_storage() {
    place_ = "its storage";
    for (const int32_t size : program_.buffers) {
      require(within(size, 1, kMaxBufferSize), "a buffer holds ", size,
              " values for each frame; the limit is ", kMaxBufferSize);
    }
    for (const Constant& constant : program_.constants) {
      if (constant.is_integer) continue;
      const float* values = static_cast<const float*>(constant.data);
      unsigned bad = 0;
      for (size_t index = 0; index < constant.size; ++index) {
        bad |= !(std::fabs(values[index]) <= std::numeric_limits<float>::max());
      }
      require(!bad, "a weight is NaN or beyond the range of float32");
    }
  }

  void check_ports() {
    place_ = "its header";
    double pixels = 1;
    for (const int32_t size : program_.shape) {
      require(size >= 1, "an axis of the image has length ", size);
      pixels *= size;
    }
    const double readings = buffer_size(program_.readings);
    expect_buffer(program_.image, pixels, "the image");
    expect_buffer(program_.residual, 1, "the residual");
    if (program_.matrix != kNone) {
      // A detector's raw frame has one or two readings for each row, and perhaps two more.
      const double rows = double(constant_size(program_.matrix)) / pixels;
      require(rows == std::floor(rows) && rows <= readings && readings <= 2 * rows + 2,
              "the matrix has the wrong size, ", constant_size(program_.matrix));
    }
    expect_constant(program_.test_readings, readings, "the test frame");
    expect_constant(program_.test_image, pixels, "the test image");
    require(program_.test_tolerance > 0 && program_.test_tolerance < 1,
            "the test frame's tolerance is not between 0 and 1");
  }

  void check_range(size_t begin, size_t end, int depth) {
    for (size_t index = begin; index < end; ++index) {
      const Instruction& instruction = program_.instructions[index];
      place_ = join("instruction ", index);
      check_instruction(instruction);
      if (instruction.op != Op::kRepeat) continue;
      require(depth < kMaxLoopDepth, "loops nest deeper than ", kMaxLoopDepth);
      require(instruction.count >= 1, "a loop runs ", instruction.count, " times");
      require(within(instruction.length, 1, end - index - 1), "its body does not fit its place");
      check_range(index + 1, index + 1 + instruction.length, depth + 1);
      index += instruction.length;
    }
  }

  // Checks that `step` names nothing outside `fields` and its first `aux` buffers, and the order
  // of reads and writes.
  void check_operands(const Instruction& step, unsigned fields, int aux = 0) {
    const Epilogue& epilogue = step.epilogue;
    bool stray = (!(fields & kDst) && step.dst != kNone) ||
                 (!(fields & kSrc) && step.src != kNone) ||
                 (!(fields & kWeight) && step.weight != kNone) ||
                 (!(fields & kTable) && step.table != kNone);
    for (int index = aux; index < 3; ++index) stray |= step.aux[index] != kNone;
    if (!(fields & kEpilogue)) {
      stray |= epilogue.bias != kNone || epilogue.addend != kNone || epilogue.gate != kNone ||
               epilogue.residual != kNone || epilogue.activation != Activation::kIdentity;
    }
    require(!stray, "it has an operand that its operation does not take");
    require(std::isfinite(epilogue.scale) && std::isfinite(epilogue.alpha),
            "a scale is NaN or beyond the range of float32");
    require(within(int32_t(epilogue.activation), 0, int32_t(Activation::kSqrt)),
            "unknown activation ", int32_t(epilogue.activation));
    require(epilogue.activation != Activation::kSoftplus || epilogue.alpha > 0,
            "softplus needs a positive sharpness");

    for_each_input(step, [&](int32_t buffer) {
      buffer_size(buffer);
      require(written_[buffer], "it reads buffer ", buffer, " before anything writes it");
      require(buffer != step.dst || (fields & kInPlace), "dst is also an input");
    });
    if (!(fields & kDst)) return;
    const int32_t size = buffer_size(step.dst);
    for (const int32_t buffer : {epilogue.addend, epilogue.gate, epilogue.residual}) {
      if (buffer != kNone) expect_buffer(buffer, size, "a buffer of the epilogue");
    }
    expect_repeating(epilogue.bias, step.dst, "the bias");
    written_[step.dst] = true;
  }

  void check_geometry(const Instruction& step) const {
    const Geometry& geometry = step.geometry;
    for (const Shape& shape : {geometry.src, geometry.dst}) {
      require(shape.height > 0 && shape.width > 0 && shape.channels > 0, "a shape is empty");
    }
    for (const Pair& pair : {geometry.kernel, geometry.stride, geometry.dilation}) {
      require(within(pair.y, 1, kMaxWindow) && within(pair.x, 1, kMaxWindow),
              "a kernel, stride or dilation is outside 1 to ", kMaxWindow);
    }
    require(within(geometry.padding.y, -kMaxWindow, kMaxWindow) &&
                within(geometry.padding.x, -kMaxWindow, kMaxWindow),
            "padding is beyond ", kMaxWindow);
    // Back ends work out positions in 32 bits.
    const auto reach = [](int32_t positions, int32_t stride, int32_t kernel, int32_t dilation) {
      return product(positions, stride) + product(kernel, dilation);
    };
    const Shape& strided = step.op == Op::kConvTransposed ? geometry.src : geometry.dst;
    require(
        reach(strided.height, geometry.stride.y, geometry.kernel.y, geometry.dilation.y) +
                reach(strided.width, geometry.stride.x, geometry.kernel.x, geometry.dilation.x) <=
            kMaxFrameFloats,
        "its windows reach too far");
    expect_buffer(step.src, volume(geometry.src), "src");
    expect_buffer(step.dst, volume(geometry.dst), "dst");
    if (step.epilogue.bias != kNone) {
      expect_constant(step.epilogue.bias, geometry.dst.channels, "the bias");
    }
  }

  void check_resample(const Instruction& step) const {
    const Geometry& geometry = step.geometry;
    require(geometry.src.channels == geometry.dst.channels, "it changes the number of channels");
    const double rows = product(geometry.dst.height, geometry.kernel.y);
    const double columns = product(geometry.dst.width, geometry.kernel.x);
    expect_constant(step.weight, rows + columns, "the weight");
    expect_constant(step.table, rows + columns, "the table", true);
    const int32_t* table = program_.integers(step.table);
    expect_positions(table, size_t(rows), 0, geometry.src.height);
    expect_positions(table + size_t(rows), size_t(columns), 0, geometry.src.width);
  }

  void check_adam(const Instruction& step) const {
    for (const int32_t buffer : {step.src, step.aux[0], step.aux[1]}) {
      expect_buffer(buffer, buffer_size(step.dst), "a gradient or moment");
    }
    expect_buffer(step.aux[2], 1, "the step number");
    const int32_t buffers[] = {step.dst, step.src, step.aux[0], step.aux[1], step.aux[2]};
    for (int first = 0; first < 5; ++first) {
      for (int second = 0; second < first; ++second) {
        require(buffers[first] != buffers[second], "Adam's buffers are not all different");
      }
    }
    const auto [beta1, beta2, epsilon] = step.parameters;
    require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1 && epsilon >= 0 &&
                std::isfinite(epsilon),
            "Adam's betas or epsilon are out of range");
  }

  // The parts of a frame's state lie end to end, in the order of their instructions.
  void check_state_part(const Instruction& step, int32_t buffer, int64_t& end) const {
    require(step.count == end, "its part of the state must start at ", end);
    end += buffer_size(buffer);
    require(end < kMaxBufferSize, "a warm start keeps over ", kMaxBufferSize, " values");
  }

  void check_instruction(const Instruction& step) {
    const Geometry& geometry = step.geometry;
    switch (step.op) {
      case Op::kDense:
      case Op::kDenseTransposed:
        check_operands(step, kProduct | kWeight);
        expect_constant(step.weight, product(buffer_size(step.src), buffer_size(step.dst)),
                        "the weight");
        if (step.epilogue.bias != kNone) {
          expect_constant(step.epilogue.bias, buffer_size(step.dst), "the bias");
        }
        return;
      case Op::kConv:
      case Op::kConvTransposed:
        check_operands(step, kProduct | kWeight);
        check_geometry(step);
        return expect_constant(step.weight,
                               product(geometry.src.channels, geometry.dst.channels,
                                       geometry.kernel.y, geometry.kernel.x),
                               "the weight");
      case Op::kMap:
        check_operands(step, kProduct | kWeight | kInPlace);
        if (step.src != kNone) expect_buffer(step.src, buffer_size(step.dst), "src");
        return expect_repeating(step.weight, step.dst, "the weight");
      case Op::kGather:
        check_operands(step, kProduct | kTable);
        expect_constant(step.table, buffer_size(step.dst), "the table", true);
        return expect_positions(program_.integers(step.table), buffer_size(step.dst), -1,
                                buffer_size(step.src));
      case Op::kResample:
        check_operands(step, kProduct | kWeight | kTable);
        check_geometry(step);
        return check_resample(step);
      case Op::kSumSquares:
        check_operands(step, kProduct);
        buffer_size(step.src);
        return expect_buffer(step.dst, 1, "dst");
      case Op::kDataStep: {
        check_operands(step, kDst | kSrc | kWeight | kTable, 1);
        expect_buffer(step.src, buffer_size(step.dst), "src");
        const double entries = product(buffer_size(step.aux[0]), buffer_size(step.src));
        expect_constant(step.weight, entries, "A");
        return expect_constant(step.table, entries, "P");
      }
      case Op::kAdam:
        check_operands(step, kDst | kSrc | kInPlace, 3);
        return check_adam(step);
      case Op::kSelect:
        check_operands(step, kDst | kSrc | kInPlace, 2);
        expect_buffer(step.src, buffer_size(step.dst), "src");
        expect_buffer(step.aux[0], 1, "a compared value");
        return expect_buffer(step.aux[1], 1, "a compared value");
      case Op::kFlag:
        check_operands(step, kSrc, 1);
        expect_buffer(step.src, 1, "a compared value");
        expect_buffer(step.aux[0], 1, "a compared value");
        return require(within(step.count, CSGAN_FRAME_DIVERGED, CSGAN_FRAME_IMPRECISE),
                       "a program cannot give status ", step.count);
      case Op::kSnapshot:
        check_operands(step, kSrc);
        return expect_buffer(step.src, program_.pixel_count(), "src");
      case Op::kRepeat:
        check_operands(step, kSrc);
        if (step.src != kNone) expect_buffer(step.src, 1, "src");
        return;
      case Op::kRecall:
        check_operands(step, kDst | kInPlace);
        return check_state_part(step, step.dst, recalled_);
      case Op::kKeep:
        check_operands(step, kSrc);
        return check_state_part(step, step.src, kept_);
      case Op::kRemainders:
        check_operands(step, kDst);
        return expect_buffer(step.dst, program_.reading_count() + 1.0, "dst");
      case Op::kChannelwise:
        check_operands(step, kProduct | kWeight);
        check_geometry(step);
        require(geometry.src.channels == geometry.dst.channels,
                "it changes the number of channels");
        return expect_constant(
            step.weight, product(geometry.dst.height, geometry.dst.width, buffer_size(step.src)),
            "the weight");
    }
    require(false, "unknown operation ", int32_t(step.op), "; a newer pycsgan may know it");
  }

  size_t check_totals() {
    place_ = "its loops";
    const std::vector<double> runs = run_counts(program_);
    double total = 0, snapshots = 0;
    for (size_t index = 0; index < runs.size(); ++index) {
      total += runs[index];
      if (program_.instructions[index].op == Op::kSnapshot) snapshots += runs[index];
    }
    require(total <= kMaxInstructionRuns, "a frame takes over ", int64_t(kMaxInstructionRuns),
            " instructions");
    require(frame_work(program_) <= kMaxFrameWork, "a frame takes over ", int64_t(kMaxFrameWork),
            " multiply-adds");
    require(snapshots * program_.pixel_count() <= kMaxFrameFloats, "a frame's history holds over ",
            kMaxFrameFloats, " values");
    return size_t(snapshots);
  }

  const Program& program_;
  std::vector<bool> written_;
  std::string place_;
  int64_t recalled_ = 0, kept_ = 0;
};

}  // namespace

size_t validate(const Program& program) { return Validator(program).run(); }

}  // namespace csgan
