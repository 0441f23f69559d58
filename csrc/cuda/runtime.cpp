#include "cuda/runtime.h"

#include <dlfcn.h>

#include <cstring>

namespace csgan::cuda {
namespace {

// Calls `create(&handle)` and takes ownership of the result.
template <class Owned, class Create>
Owned own(const char* call, Create create) {
  typename Owned::deleter_type release;
  CSGAN_CUDA_CHECK(cudaGetDevice(&release.device));
  typename Owned::pointer handle = nullptr;
  check(create(&handle), call);
  return Owned(handle, release);
}

// The runtime reports GPU 0 for a thread that has none, and cudaSetDevice(0) would then start that
// GPU and take memory on it. Only the driver can put a thread back as it was.
struct Driver {
  void* library = dlopen(CSGAN_CUDA_DRIVER, RTLD_LAZY);
  int (*get_context)(void**) = reinterpret_cast<int (*)(void**)>(dlsym(library, "cuCtxGetCurrent"));
  int (*set_context)(void*) = reinterpret_cast<int (*)(void*)>(dlsym(library, "cuCtxSetCurrent"));
};

const Driver& driver() {
  static const Driver found;
  return found;
}

}  // namespace

void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  const std::string name(call, std::strcspn(call, "("));
  switch (result) {
    case cudaErrorMemoryAllocation:
      fail(CSGAN_ERROR_MEMORY, "CUDA is out of memory, in ", name);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      fail(CSGAN_ERROR_DEVICE, "this GPU or its driver cannot run the CUDA architectures that ",
           "pycsgan was built for (", CSGAN_CUDA_ARCHITECTURES, "). It needs compute capability ",
           "7.5 or later; to build for your GPU, set CMAKE_CUDA_ARCHITECTURES and install again");
    case cudaErrorInitializationError:
      fail(CSGAN_ERROR_DEVICE, "CUDA could not start. It does not work in a process that was ",
           "forked after using it; start worker processes with spawn");
    default:
      fail(CSGAN_ERROR_DEVICE, "CUDA failed in ", name, ": ", cudaGetErrorString(result));
  }
}

DeviceScope::DeviceScope(int index) noexcept {
  knows_previous_ = driver().get_context(&previous_context_) == 0;
  result_ = cudaSetDevice(index);
  if (result_ == cudaSuccess) result_ = cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  relaxed_ = result_ == cudaSuccess;
}

DeviceScope::~DeviceScope() {
  if (relaxed_) cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  if (knows_previous_) driver().set_context(previous_context_);
}

void DeviceScope::require() const { check(result_, "cudaSetDevice"); }

DeviceMemory allocate_device(size_t bytes) {
  return own<DeviceMemory>("cudaMalloc", [&](void** data) { return cudaMalloc(data, bytes); });
}

PinnedMemory allocate_pinned(size_t bytes) {
  return own<PinnedMemory>("cudaHostAlloc", [&](void** data) {
    return cudaHostAlloc(data, bytes, cudaHostAllocMapped);
  });
}

DeviceMemory upload(const void* data, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  DeviceMemory memory = allocate_device(bytes);
  CSGAN_CUDA_CHECK(cudaMemcpyAsync(memory.get(), data, bytes, cudaMemcpyHostToDevice, stream));
  CSGAN_CUDA_CHECK(cudaStreamSynchronize(stream));
  return memory;
}

Stream make_stream() {
  return own<Stream>("cudaStreamCreateWithFlags", [](cudaStream_t* stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
  });
}

Event make_event(unsigned flags) {
  return own<Event>("cudaEventCreateWithFlags",
                    [&](cudaEvent_t* event) { return cudaEventCreateWithFlags(event, flags); });
}

Graph capture_graph(cudaStream_t stream, const std::function<void()>& launch) {
  const auto end_capture = [&](cudaGraph_t* graph) { return cudaStreamEndCapture(stream, graph); };
  CSGAN_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  try {
    launch();
  } catch (...) {
    cudaGraph_t abandoned = nullptr;
    if (end_capture(&abandoned) == cudaSuccess) cudaGraphDestroy(abandoned);
    throw;
  }
  const auto nodes = own<Owner<cudaGraph_t, cudaGraphDestroy>>("cudaStreamEndCapture", end_capture);
  Graph graph = own<Graph>("cudaGraphInstantiateWithFlags", [&](cudaGraphExec_t* executable) {
    return cudaGraphInstantiateWithFlags(executable, nodes.get(), 0);
  });
  // Otherwise the first replay would do this, inside a decode.
  CSGAN_CUDA_CHECK(cudaGraphUpload(graph.get(), stream));
  return graph;
}

}  // namespace csgan::cuda
