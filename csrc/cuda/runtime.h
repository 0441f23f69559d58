// CUDA's runtime with exceptions for errors and owners for handles.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <memory>
#include <type_traits>

#include "core/error.h"

namespace csgan::cuda {

void check(cudaError_t result, const char* call);
#define CSGAN_CUDA_CHECK(call) ::csgan::cuda::check(call, #call)

// Makes a GPU current, and puts the caller's back afterwards. Meanwhile this thread's allocations
// and waits do not break a graph capture that is under way elsewhere in the process. It does not
// throw, so that destructors can use it; whoever goes on to use the GPU calls `require` first.
// The GPU must have passed require_device.
class DeviceScope {
 public:
  explicit DeviceScope(int index) noexcept;
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  void require() const;

 private:
  void* previous_context_ = nullptr;
  bool knows_previous_;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
  bool relaxed_ = false;
  cudaError_t result_;
};

// Frees a handle under the GPU that was current when it was made.
template <auto Free>
struct Release {
  int device = 0;

  template <class Handle>
  void operator()(Handle handle) const {
    const DeviceScope scope(device);
    Free(handle);
  }
};

template <class Handle, auto Free>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Free>>;

using DeviceMemory = Owner<void*, cudaFree>;
using PinnedMemory = Owner<void*, cudaFreeHost>;
using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;
using Graph = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;

DeviceMemory allocate_device(size_t bytes);
// The device reaches it at the same address.
PinnedMemory allocate_pinned(size_t bytes);
// The copy is complete on return.
DeviceMemory upload(const void* data, size_t bytes, cudaStream_t stream);
// A stream that does not synchronise with the default stream.
Stream make_stream();
Event make_event(unsigned flags = cudaEventDisableTiming);
// Captures what `launch` enqueues on `stream`, ready to replay.
Graph capture_graph(cudaStream_t stream, const std::function<void()>& launch);

}  // namespace csgan::cuda
