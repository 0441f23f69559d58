// The layers path: a kernel for each step, replayed from graphs.
//
// The program is cut into segments of a bounded number of launches and amount of work, each with
// one graph. A long loop replays the graph of a few of its passes, so the graphs grow with the
// length of the program and not with how long it runs, and a decode can stop between any two.
// The graphs leave out lone snapshots, so a decode with a history launches its kernels one by one.
#pragma once

#include <map>
#include <tuple>

#include "cuda/layer_launcher.h"
#include "cuda/path.h"
#include "cuda/plan.h"

namespace csgan::cuda {

class LayerPath final : public Path {
 public:
  // Every Batch must have this `loop_limit`. Work that a caller captures uses `captured`, because
  // nothing orders the replays of that graph with our own calls.
  LayerPath(const DeviceProgram& program, const Plan& plan, uint32_t capacity, int32_t loop_limit,
            const WorkspaceMemory& own, const WorkspaceMemory& captured, cudaStream_t stream);
  void run(const Batch& batch, const Submission& submission) const override;

 private:
  // The first and end instruction, and the number of passes over them.
  using Segment = std::tuple<size_t, size_t, int32_t>;

  double measure(const DeviceProgram& program, size_t begin, size_t end, uint32_t capacity);
  template <class Visit>
  bool for_each_segment(size_t begin, size_t end, int32_t visit_limit, Visit& visit) const;
  void launch_segment(const LayerLaunch& launch, const Segment& segment) const;

  const Program& program_;
  const LayerLauncher launcher_;
  const bool overlap_;
  const int32_t loop_limit_;
  const WorkspaceMemory& own_;
  const WorkspaceMemory& captured_;
  std::vector<double> costs_;  // of each instruction, or of one pass of each loop
  bool is_long_;               // whether it takes more than one replay
  std::map<Segment, Graph> graphs_;
};

}  // namespace csgan::cuda
