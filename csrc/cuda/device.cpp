#include "cuda/device.h"

#include <algorithm>

#include "cuda/kernels.h"
#include "cuda/runtime.h"

namespace csgan::cuda {
namespace {

std::string version_text(int version) { return join(version / 1000, ".", version % 1000 / 10); }

// The newest CUDA version that the driver supports, or zero if there is no driver.
int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

// At least one, or else it throws.
int count_devices() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary) {
    if (result == cudaErrorStubLibrary || driver_version() == 0) {
      fail(CSGAN_ERROR_DEVICE, "no NVIDIA driver was found. Install one that supports CUDA ",
           version_text(CUDART_VERSION), ", or decode on the CPU");
    }
    fail(CSGAN_ERROR_DEVICE, "the NVIDIA driver supports CUDA ", version_text(driver_version()),
         ", and this pycsgan was built with CUDA ", version_text(CUDART_VERSION),
         ". Update the driver, or install pycsgan again with an older nvcc");
  }
  if (result == cudaErrorNoDevice || (result == cudaSuccess && count == 0)) {
    fail(CSGAN_ERROR_DEVICE, "the NVIDIA driver found no GPU. Check nvidia-smi and ",
         "CUDA_VISIBLE_DEVICES, or decode on the CPU");
  }
  check(result, "cudaGetDeviceCount");
  return count;
}

}  // namespace

void require_device(int index) {
  const int count = count_devices();
  if (index < 0 || index >= count) {
    fail(CSGAN_ERROR_DEVICE, "there is no GPU ", index, "; the visible GPUs are 0 to ", count - 1);
  }
}

int multiprocessor_count(int index) {
  int count = 0;
  CSGAN_CUDA_CHECK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, index));
  return count;
}

Device open_device(int index) {
  cudaDeviceProp properties;
  CSGAN_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  cudaFuncAttributes kernel;
  CSGAN_CUDA_CHECK(cudaFuncGetAttributes(&kernel, one_launch_function()));

  Device device;
  device.index = index;
  device.multiprocessors = properties.multiProcessorCount;
  device.memory_bytes = properties.totalGlobalMem;
  device.shared_bytes = properties.sharedMemPerBlockOptin - kernel.sharedSizeBytes;
  device.one_launch_threads = std::min(kOneLaunchThreads, kernel.maxThreadsPerBlock);
  // PTX for an older architecture also runs on sm_90, but without its newer instructions.
  device.has_tf32 = kernel.ptxVersion >= 80;
  device.has_overlap = kernel.ptxVersion >= 90;
  device.has_clusters = device.has_overlap && properties.clusterLaunch;

  CSGAN_CUDA_CHECK(cudaFuncSetAttribute(one_launch_function(),
                                        cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(device.shared_bytes)));
  if (device.has_clusters) {
    CSGAN_CUDA_CHECK(cudaFuncSetAttribute(one_launch_function(),
                                          cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }
  return device;
}

void require_reachable(int index, std::initializer_list<const void*> arrays) {
  for (const void* array : arrays) {
    if (!array) continue;
    cudaPointerAttributes found;
    CSGAN_CUDA_CHECK(cudaPointerGetAttributes(&found, array));
    if (found.type == cudaMemoryTypeUnregistered) {
      fail(CSGAN_ERROR_ARGUMENT, "an array is in host memory, and must be on GPU ", index);
    }
    if (found.type == cudaMemoryTypeDevice && found.device != index) {
      fail(CSGAN_ERROR_ARGUMENT, "an array is on GPU ", found.device, ", and must be on GPU ",
           index);
    }
  }
}

std::string describe_devices() {
  std::string text = join(
      "built: CUDA ", version_text(CUDART_VERSION), " for ", CSGAN_CUDA_ARCHITECTURES,
      "\ndriver: ", driver_version() ? "CUDA " + version_text(driver_version()) : "none", "\n");
  try {
    for (int index = 0, count = count_devices(); index < count; ++index) {
      cudaDeviceProp gpu;
      CSGAN_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
      text +=
          join("gpu ", index, ": ", gpu.name, ", sm_", gpu.major, gpu.minor, ", ",
               gpu.multiProcessorCount, " multiprocessors, ", gpu.totalGlobalMem >> 20, " MiB\n");
    }
  } catch (const Error& error) {
    text += join("unavailable: ", error.what(), "\n");
  }
  return text;
}

}  // namespace csgan::cuda
