// Mutates decoder files as programs. A changed byte nearly always leaves two sizes at odds, which
// the loader refuses; so most changes here are followed by giving the instruction operands that
// fit.
#include <algorithm>
#include <climits>
#include <cstring>
#include <random>
#include <vector>

#include "core/file_format.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace csgan {
namespace {

using Words = std::vector<int32_t>;

// A file taken apart, with no regard to whether it is valid. Its metadata is dropped.
struct Parts {
  Header header;
  Words buffers;
  std::vector<ConstantRecord> records;
  std::vector<Instruction> steps;
  std::vector<Words> constants;

  bool read(const uint8_t* data, size_t size) {
    size_t offset = sizeof header;
    const auto take = [&](auto& list, int32_t count) {
      const size_t bytes = count * sizeof list[0];
      if (count < 1 || offset > size || bytes > size - offset) return false;
      list.resize(count);
      std::memcpy(list.data(), data + offset, bytes);
      offset += bytes;
      return true;
    };
    if (size < sizeof header) return false;
    std::memcpy(&header, data, sizeof header);
    if (!take(buffers, header.buffers) || !take(records, header.constants) ||
        !take(steps, header.instructions)) {
      return false;
    }
    offset += uint32_t(header.metadata_bytes);
    return std::all_of(records.begin(), records.end(), [&](const ConstantRecord& record) {
      offset = round_up(offset, kCacheLine);
      return take(constants.emplace_back(), record.size);
    });
  }

  std::vector<uint8_t> write() {
    header.buffers = buffers.size(), header.constants = records.size();
    header.instructions = steps.size(), header.metadata_bytes = 0;
    std::vector<uint8_t> file;
    const auto put = [&](const auto* items, size_t count) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(items);
      file.insert(file.end(), bytes, bytes + count * sizeof *items);
    };
    put(&header, 1);
    put(buffers.data(), buffers.size());
    put(records.data(), records.size());
    put(steps.data(), steps.size());
    for (const Words& constant : constants) {
      file.resize(round_up(file.size(), kCacheLine));
      put(constant.data(), constant.size());
    }
    file.resize(file.size() + kChecksumBytes);
    return file;
  }
};

class Mutator {
 public:
  Mutator(Parts& parts, unsigned seed, size_t most_bytes)
      : parts_(parts), random_(seed), most_values_(most_bytes / 4) {}

  void mutate() {
    std::vector<Instruction>& steps = parts_.steps;
    const size_t place = below(steps.size());
    Instruction step = steps[place];
    switch (below(13)) {
      case 0:
        return change_word(&parts_.header, sizeof(Header));
      case 1:
        return change_word(parts_.buffers.data(), 4 * parts_.buffers.size());
      case 2: {
        Words& constant = parts_.constants[below(parts_.constants.size())];
        return change_word(constant.data(), 4 * constant.size());
      }
      case 3:
      case 4:
        return change_word(&steps[place], sizeof step);
      case 5:
        steps.erase(steps.begin() + place);
        return;
      case 6:
        steps.insert(steps.begin() + place + below(steps.size() - place), step);
        return;
      case 7:
        step = blank(Op::kRepeat);
        step.count = number();
        step.length = 1 + below(steps.size() - place);
        step.src = below(4) ? kNone : below(parts_.buffers.size());
        steps.insert(steps.begin() + place, step);
        return;
      case 8:
      case 9:
        return append_fitted(fresh_product());
      case 10:
        return below(3) ? append_warm_start() : append_remainders();
      default:
        change_word(&step.geometry, sizeof step.geometry);
        if (below(4) == 0) change_word(&step, sizeof step);
        return append_fitted(step);
    }
  }

 private:
  int32_t below(size_t end) { return random_() % end; }

  // Mostly small, since sizes multiply; sometimes at the edge of a vector, a limit or the type.
  int32_t number() {
    constexpr int32_t kEdges[] = {0, -1, -2, INT_MAX, INT_MIN, 0x7FC00000, 0x7F7FFFFF, 0x3F800000};
    switch (below(16)) {
      case 0:
        return kEdges[below(std::size(kEdges))];
      case 1:
        return (below(4) ? 1 : -1) * ((1 << below(28)) + below(3) - 1);
      case 2:
      case 3:
      case 4:
        return 1 + below(70);
      default:
        return 1 + below(6);
    }
  }

  void change_word(void* record, size_t bytes) {
    int32_t& word = static_cast<int32_t*>(record)[below(bytes / 4)];
    word = below(3) ? number() : int32_t(uint32_t(word) + below(5) - 2);
  }

  static Instruction blank(Op op, int32_t dst = kNone, int32_t src = kNone) {
    const Epilogue plain = {1, kNone, kNone, Activation::kIdentity, 0.5f, kNone, kNone};
    return {op, dst, src, {kNone, kNone, kNone}, kNone, kNone, plain, {}, 0, 0, {}};
  }

  Instruction fresh_product() {
    constexpr Op kOps[] = {Op::kDense,          Op::kDenseTransposed, Op::kConv,    Op::kConv,
                           Op::kConvTransposed, Op::kConvTransposed,  Op::kMap,     Op::kGather,
                           Op::kResample,       Op::kChannelwise,     Op::kDataStep};
    Instruction step = blank(kOps[below(std::size(kOps))]);
    const auto rarely = [&](int32_t usual) { return below(6) ? usual : number(); };
    const auto shape = [&] { return Shape{number(), number(), below(3) ? 1 + below(24) : 1}; };
    step.geometry = {shape(),
                     shape(),
                     {rarely(1 + below(4)), rarely(1 + below(4))},
                     {rarely(1 + below(2)), rarely(1 + below(2))},
                     {rarely(below(4) - 1), rarely(below(4) - 1)},
                     {rarely(1), rarely(1)}};
    step.epilogue.activation = Activation(below(10));
    return step;
  }

  static double volume(const Shape& shape) {
    return 1.0 * shape.height * shape.width * shape.channels;
  }

  int32_t add_buffer(double size) {
    parts_.buffers.push_back(int32_t(std::clamp<double>(size, 0, INT_MAX)));
    return parts_.buffers.size() - 1;
  }

  // A table of positions if `end` is given, and otherwise weights.
  int32_t add_constant(double size, int32_t end = 0) {
    if (size < 1 || size > most_values_) return kNone;
    Words values(static_cast<size_t>(size));
    for (int32_t& value : values) {
      const float weight = (below(200) - 100) / 128.0f;
      std::memcpy(&value, &weight, sizeof value);
      if (end > 0) value = below(end);
    }
    parts_.records.push_back({end > 0, int32_t(size)});
    parts_.constants.push_back(values);
    return parts_.records.size() - 1;
  }

  // Before the last instruction, which in most files blanks the image.
  void append(const Instruction& step) { parts_.steps.insert(parts_.steps.end() - 1, step); }

  // A new buffer. If it is short it holds readings, so that it differs between frames.
  int32_t add_input(double size) {
    Instruction fill = blank(Op::kMap, add_buffer(size));
    if (size <= 256) {
      fill.op = Op::kGather, fill.src = parts_.header.readings, fill.table = add_constant(size, 1);
    }
    fill.epilogue.bias = add_constant(size <= 256 ? size : 1);
    fill.epilogue.activation = Activation(below(2));
    append(fill);
    return fill.dst;
  }

  void append_warm_start() {
    const int32_t buffer = below(parts_.buffers.size());
    append(blank(Op::kRecall, buffer));
    append(blank(Op::kKeep, kNone, buffer));
  }

  void append_remainders() {
    const int32_t readings =
        parts_.buffers[uint32_t(parts_.header.readings) % parts_.buffers.size()];
    append(blank(Op::kRemainders, add_buffer(readings + 1.0)));
  }

  // Appends `step` with new operands to suit its geometry, and makes its result the residual.
  void append_fitted(Instruction step) {
    Geometry& g = step.geometry;
    const Op op = step.op;
    if (op == Op::kMap) g.src = g.dst;
    if (op == Op::kResample || op == Op::kChannelwise) g.src.channels = g.dst.channels;
    const double in = volume(g.src), out = op == Op::kDataStep ? in : volume(g.dst);
    double bias = g.dst.channels;
    step.weight = step.table = kNone;
    switch (op) {
      case Op::kDense:
      case Op::kDenseTransposed:
        step.weight = add_constant(in * out), bias = out;
        break;
      case Op::kConv:
      case Op::kConvTransposed:
        step.weight = add_constant(bias * g.src.channels * g.kernel.y * g.kernel.x);
        break;
      case Op::kMap:
        step.weight = add_constant(g.dst.height);
        break;
      case Op::kGather:
        step.table = add_constant(out, int32_t(std::clamp<double>(in, 1, INT_MAX)));
        break;
      case Op::kResample: {
        const double taps = 1.0 * g.dst.height * g.kernel.y + 1.0 * g.dst.width * g.kernel.x;
        step.weight = add_constant(taps);
        step.table = add_constant(taps, std::min(g.src.height, g.src.width));
        break;
      }
      case Op::kChannelwise:
        step.weight = add_constant(in * g.dst.height * g.dst.width);
        break;
      case Op::kDataStep:
        step.aux[0] = add_input(bias);
        step.weight = add_constant(in * bias);
        step.table = below(2) ? step.weight : add_constant(in * bias);
        step.epilogue.activation = Activation::kIdentity;
        break;
      default:
        return append(step);
    }
    Epilogue& epilogue = step.epilogue;
    const auto sometimes = [&] { return op != Op::kDataStep && below(3) == 0; };
    epilogue.bias = sometimes() ? add_constant(bias) : kNone;
    for (int32_t* buffer : {&epilogue.addend, &epilogue.gate, &epilogue.residual}) {
      *buffer = sometimes() ? add_input(out) : kNone;
    }
    step.src = add_input(in);
    step.dst = add_buffer(out);
    append(step);
    append(blank(Op::kSumSquares, parts_.header.residual, step.dst));
  }

  Parts& parts_;
  std::mt19937 random_;
  const size_t most_values_;
};

}  // namespace
}  // namespace csgan

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  csgan::Parts parts;
  if (seed % 8 == 0 || !parts.read(data, size)) return LLVMFuzzerMutate(data, size, most);
  csgan::Mutator(parts, seed, most).mutate();
  const std::vector<uint8_t> file = parts.write();
  if (file.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::copy(file.begin(), file.end(), data);
  return file.size();
}
