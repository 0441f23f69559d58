// Turns plans into paths, and tests them.
#pragma once

#include <optional>

#include "cuda/layer_launcher.h"
#include "cuda/path.h"
#include "cuda/plan.h"
#include "cuda/staging.h"

namespace csgan::cuda {

// It owns the workspaces, so it must outlive its paths.
class PathMaker {
 public:
  // `capturable` says whether callers may capture the paths, which takes a second workspace.
  PathMaker(const DeviceProgram& program, cudaStream_t stream, bool capturable)
      : program_(program), stream_(stream), capturable_(capturable) {}

  std::unique_ptr<Path> make(const Plan& plan, uint32_t capacity, int32_t loop_limit);
  // Throws unless `plan` decodes the file's test frame. Returns the path that did, whose loop limit
  // is kTestLoopLimit.
  std::unique_ptr<Path> test(const Plan& plan, uint32_t capacity, Staging& staging);
  const WorkspaceMemory& workspace();

 private:
  const DeviceProgram& program_;
  const cudaStream_t stream_;
  const bool capturable_;
  std::optional<WorkspaceMemory> own_;
  std::optional<WorkspaceMemory> captured_;
};

}  // namespace csgan::cuda
