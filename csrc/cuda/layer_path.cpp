#include "cuda/layer_path.h"

#include <algorithm>

namespace csgan::cuda {
namespace {

// An instruction costs one, plus one for each kWorkPerCost multiply-adds, which is meant to keep a
// segment to a few tens of milliseconds on a slow GPU. Steps that share a launch are all charged to
// the first, so that no segment starts among them.
constexpr double kSegmentCost = 256;
constexpr double kWorkPerCost = 1e8;

}  // namespace

double LayerPath::measure(const DeviceProgram& program, size_t begin, size_t end,
                          uint32_t capacity) {
  double total = 0;
  for (size_t index = begin; index < end; ++index) {
    const Instruction& instruction = program_.instructions[index];
    if (instruction.op != Op::kRepeat) {
      const size_t step = program.first_steps[index];
      const double work = instruction_work(program_, instruction) * capacity;
      total += costs_[index] = is_block_step(program.steps[step]) ? program.infos[step].block_steps
                                                                  : 1 + work / kWorkPerCost;
      continue;
    }
    costs_[index] = measure(program, index + 1, index + 1 + instruction.length, capacity);
    total += costs_[index] * std::min(instruction.count, loop_limit_);
    index += instruction.length;
  }
  return total;
}

// Visits the segments of [begin, end) in running order, until `visit` returns false. Of the visits
// that a loop would repeat, only `visit_limit` are made.
template <class Visit>
bool LayerPath::for_each_segment(size_t begin, size_t end, int32_t visit_limit,
                                 Visit& visit) const {
  size_t start = begin;
  double filled = 0;
  for (size_t index = begin, next; index < end; index = next) {
    const Instruction& instruction = program_.instructions[index];
    const bool is_loop = instruction.op == Op::kRepeat;
    const int32_t passes = is_loop ? std::min(instruction.count, loop_limit_) : 1;
    const double cost = costs_[index] * passes;
    next = index + 1 + (is_loop ? instruction.length : 0);
    if (filled + cost > kSegmentCost) {
      if (start < index && !visit(Segment{start, index, 1})) return false;
      start = index;
      filled = 0;
    }
    if (!is_loop || cost <= kSegmentCost) {
      filled += cost;
      continue;
    }

    start = next;
    const int32_t together = int32_t(kSegmentCost / costs_[index]);
    const int32_t replays = std::min(passes / std::max(together, 1), visit_limit);
    for (int32_t replay = 0; replay < replays; ++replay) {
      if (!(together ? visit(Segment{index + 1, next, together})
                     : for_each_segment(index + 1, next, visit_limit, visit))) {
        return false;
      }
    }
    const int32_t left_over = together ? passes % together : 0;
    if (left_over && !visit(Segment{index + 1, next, left_over})) return false;
  }
  return start == end || visit(Segment{start, end, 1});
}

void LayerPath::launch_segment(const LayerLaunch& launch, const Segment& segment) const {
  const auto [begin, end, passes] = segment;
  for (int32_t pass = 0; pass < passes; ++pass) {
    walk(program_, begin, end, loop_limit_, [&](size_t instruction) {
      launcher_.launch_instruction(launch, instruction);
      return true;
    });
  }
}

LayerPath::LayerPath(const DeviceProgram& program, const Plan& plan, uint32_t capacity,
                     int32_t loop_limit, const WorkspaceMemory& own,
                     const WorkspaceMemory& captured, cudaStream_t stream)
    : program_(program.program),
      launcher_(program, capacity, plan.letters),
      overlap_(plan.overlap),
      loop_limit_(loop_limit),
      own_(own),
      captured_(captured),
      costs_(program_.instructions.size()) {
  is_long_ = measure(program, 0, costs_.size(), capacity) > kSegmentCost;
  const LayerLaunch launch = launcher_.prepare(own_, stream, overlap_);
  const auto capture = [&](const Segment& segment) {
    graphs_[segment] = capture_graph(stream, [&] { launch_segment(launch, segment); });
    return true;
  };
  for_each_segment(0, costs_.size(), 1, capture);
}

void LayerPath::run(const Batch& batch, const Submission& submission) const {
  LayerLaunch launch =
      launcher_.prepare(submission.capturing ? captured_ : own_, submission.stream, overlap_);
  launch.has_history = batch.history && program_.snapshots > 0;
  launcher_.launch_begin(launch, batch);
  if (submission.capturing) {
    launch_segment(launch, {0, costs_.size(), 1});
  } else {
    Waiter* waiter = is_long_ ? submission.waiter : nullptr;
    const auto replay = [&](const Segment& segment) {
      if (launch.has_history) {
        launch_segment(launch, segment);
      } else {
        CSGAN_CUDA_CHECK(cudaGraphLaunch(graphs_.at(segment).get(), launch.stream));
      }
      if (waiter) waiter->pace(launch.stream);
      return !waiter || !waiter->interrupted();
    };
    if (!for_each_segment(0, costs_.size(), INT32_MAX, replay)) return;
  }
  launcher_.launch_end(launch);
}

}  // namespace csgan::cuda
