// The one place where kernels are launched.
#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels/intrinsics.cuh"
#include "cuda/runtime.h"
#include "cuda/steps.h"

namespace csgan::cuda {

// The most that a kernel gets without asking.
constexpr size_t kDefaultSharedBytes = 48 << 10;

class LaunchConfig {
 public:
  LaunchConfig(size_t blocks, int threads, size_t shared_bytes, cudaStream_t stream) {
    if (blocks > INT32_MAX) {
      fail(CSGAN_ERROR_ARGUMENT, "the job needs ", blocks, " thread blocks, and CUDA allows ",
           INT32_MAX, "; use a smaller batch");
    }
    config_.gridDim = dim3(static_cast<unsigned>(blocks));
    config_.blockDim = dim3(threads);
    config_.dynamicSmemBytes = shared_bytes;
    config_.stream = stream;
    config_.attrs = attributes_;
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  // Only for a kernel that calls await_previous_kernel.
  LaunchConfig& overlap(bool allowed) {
    if (allowed) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
    }
    return *this;
  }

  LaunchConfig& cluster(unsigned blocks) {
    if (blocks > 1) add(cudaLaunchAttributeClusterDimension).clusterDim = {blocks, 1, 1};
    return *this;
  }

  const cudaLaunchConfig_t* get() const { return &config_; }

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), const Arguments&... arguments) const {
    CSGAN_CUDA_CHECK(cudaLaunchKernelEx(&config_, kernel, arguments...));
  }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  cudaLaunchConfig_t config_{};
  cudaLaunchAttribute attributes_[2]{};
};

// Waits for the previous kernel, and gives the number of frames to work on.
__device__ __forceinline__ uint32_t await_frames(const Workspace& workspace) {
  await_previous_kernel();
  return workspace.always_full ? workspace.capacity : workspace.call->live_frames;
}

}  // namespace csgan::cuda
