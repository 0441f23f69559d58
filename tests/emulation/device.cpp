// Two emulated GPUs: their properties, their memory, and the limits on a launch.
#include <cstdio>
#include <cstdlib>
#include <map>

#include "machine.h"

// These are null unless AddressSanitizer is linked in.
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* start, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);
}
#pragma GCC visibility pop

namespace emulation {
namespace {

constexpr int kDevices = 2;
constexpr size_t kAllocationAlignment = 256;

struct Allocation {
  size_t bytes;
  cudaPointerAttributes attributes;
  bool uploaded = false;
};

struct KernelLimits {
  size_t shared_bytes = 48 << 10;
  unsigned cluster_size = 8;
};

// A thread with no context uses GPU 0. A context is the address of its GPU's `started` flag.
thread_local bool* context = nullptr;
std::map<const char*, Allocation> allocations;
std::map<std::pair<int, const void*>, KernelLimits> limits;

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

cudaError_t driver_state() {
  if (settings().gpu == "none") return cudaErrorNoDevice;
  return settings().architecture ? cudaSuccess : cudaErrorInsufficientDriver;
}

bool is_hopper() { return settings().architecture >= 90; }
size_t shared_limit() { return is_hopper() ? 227 << 10 : 64 << 10; }

// New memory holds NaN, so that reading it too early shows.
cudaError_t allocate(void** data, size_t bytes, cudaMemoryType type) {
  const auto held = lock();
  if (const cudaError_t error = unsafe_call(counters.allocations)) return error;
  if (posix_memalign(data, kAllocationAlignment, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*data, 0xff, bytes);
  allocations[static_cast<char*>(*data)] = {bytes, {type, current_device()}};
  return cudaSuccess;
}

cudaError_t deallocate(void* data, cudaMemoryType type) {
  const auto held = lock();
  if (const cudaError_t error = unsafe_call(counters.waits)) return error;
  const auto found = allocations.find(static_cast<char*>(data));
  if (found == allocations.end() || found->second.attributes.type != type) fault("a bad free");
  ++counters.frees;
  drain();
  allocations.erase(found);
  std::free(data);
  return cudaSuccess;
}

cudaError_t read_config(const cudaLaunchConfig_t& config, const void* kernel, Grid& grid) {
  if (settings().architecture < 75) return cudaErrorNoKernelImageForDevice;
  grid = {config.gridDim.x, config.blockDim.x, 1, config.dynamicSmemBytes, false};
  for (unsigned index = 0; index < config.numAttrs; ++index) {
    const cudaLaunchAttribute& attribute = config.attrs[index];
    if (!is_hopper()) return cudaErrorNotSupported;
    if (attribute.id == cudaLaunchAttributeClusterDimension) {
      grid.cluster_size = attribute.val.clusterDim.x;
    } else {
      grid.overlaps = attribute.val.programmaticStreamSerializationAllowed;
    }
  }
  const KernelLimits& allowed = limits[{current_device(), kernel}];
  if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 || grid.threads > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.threads % kLanes != 0) fault("partial warps are not emulated");
  if (grid.shared_bytes > allowed.shared_bytes) return cudaErrorInvalidValue;
  if (grid.cluster_size > allowed.cluster_size || grid.blocks % grid.cluster_size != 0) {
    return cudaErrorInvalidClusterSize;
  }
  return cudaSuccess;
}

}  // namespace

Counters counters;
cudaError_t lasting_error;

const Settings& settings() {
  static const Settings settings = [] {
    const std::string gpu = variable("CSGAN_EMULATED_GPU", "sm_90");
    return Settings{gpu,
                    gpu.rfind("sm_", 0) == 0 ? std::stoi(gpu.substr(3)) : 0,
                    std::stoi(variable("CSGAN_EMULATED_SMS", "2")),
                    std::stoi(variable("CSGAN_EMULATED_THREADS", "1024")),
                    variable("CSGAN_EMULATED_REVERSED", "0") == "1",
                    variable("CSGAN_EMULATED_OVERLAP", ""),
                    variable("CSGAN_EMULATED_SKIP_BARRIER", "")};
  }();
  return settings;
}

void fault(const char* message) {
  std::fprintf(stderr, "emulated GPU fault: %s\n", message);
  std::_Exit(EXIT_FAILURE);
}

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

int current_device() { return context ? int(context - counters.started) : 0; }

void hide_kernel_results(bool hidden) {
  const auto mark = hidden ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  for (const auto& [start, allocation] : allocations) {
    const bool is_result =
        allocation.attributes.type == cudaMemoryTypeDevice && !allocation.uploaded;
    if (mark && is_result) mark(start, allocation.bytes);
  }
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> run_thread) {
  const auto held = lock();
  Grid grid;
  if (const cudaError_t error = read_config(config, kernel, grid)) return error;
  if (const std::string& failure = settings().overlap_fault; grid.overlaps && !failure.empty()) {
    if (failure == "refused") return cudaErrorNotSupported;
    return enqueue(config.stream, [&failure] {
      if (failure == "fatal") lasting_error = cudaErrorIllegalAddress;
    });
  }
  return enqueue(config.stream, [grid, run = std::move(run_thread)] { run_grid(grid, run); });
}

}  // namespace emulation

using namespace emulation;

int cuCtxGetCurrent(void** current) {
  *current = context;
  return 0;
}

int cuCtxSetCurrent(void* current) {
  context = static_cast<bool*>(current);
  return 0;
}

const char* cudaGetErrorString(cudaError_t error) {
  static thread_local char text[32];
  std::snprintf(text, sizeof text, "emulated error %d", error);
  return text;
}

cudaError_t cudaDriverGetVersion(int* version) {
  const std::string& gpu = settings().gpu;
  *version = gpu == "no-driver" ? 0 : gpu == "old-driver" ? 12040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = driver_state() ? 0 : kDevices;
  return driver_state();
}

cudaError_t cudaGetDevice(int* index) {
  *index = current_device();
  return driver_state();
}

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= kDevices) return cudaErrorInvalidDevice;
  context = &counters.started[index];
  *context = true;
  return driver_state();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  const int architecture = settings().architecture;
  *properties = {"CPU emulation",   size_t{16} << 30,           shared_limit(), architecture / 10,
                 architecture % 10, settings().multiprocessors, is_hopper()};
  return index < 0 || index >= kDevices ? cudaErrorInvalidDevice : driver_state();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int index) {
  cudaDeviceProp properties;
  const cudaError_t result = cudaGetDeviceProperties(&properties, index);
  *value = properties.multiProcessorCount;
  return result;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {0, settings().block_threads, settings().architecture};
  return settings().architecture < 75 ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const auto held = lock();
  KernelLimits& allowed = limits[{current_device(), kernel}];
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    if (size_t(value) > shared_limit()) return cudaErrorInvalidValue;
    allowed.shared_bytes = value;
  } else {
    if (!is_hopper()) return cudaErrorNotSupported;
    allowed.cluster_size = value ? 16 : 8;
  }
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* count, const void* kernel,
                                           const cudaLaunchConfig_t* config) {
  const auto held = lock();
  Grid grid;
  *count = 1;
  return read_config(*config, kernel, grid);
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return allocate(data, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  return allocate(data, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* data) { return deallocate(data, cudaMemoryTypeDevice); }
cudaError_t cudaFreeHost(void* data) { return deallocate(data, cudaMemoryTypeHost); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto held = lock();
  const char* address = static_cast<const char*>(pointer);
  auto found = allocations.upper_bound(address);
  const bool known =
      found != allocations.begin() && (--found, address < found->first + found->second.bytes);
  *attributes =
      known ? found->second.attributes : cudaPointerAttributes{cudaMemoryTypeUnregistered, -1};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    const auto found = allocations.find(static_cast<char*>(to));
    if (found != allocations.end()) found->second.uploaded = true;
    ++counters.copies_run[kind];
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}
