// The gradient step on torch's tensors. DLPack's table of C functions describes a tensor in less
// time than Python takes to read one of its attributes, and needs no link to torch.
#pragma once

#include <vector>

#include "calls.h"

namespace csgan::python {

// Laid out as DLPack 1's DLTensor.
struct Tensor {
  static constexpr int32_t kCpu = 1, kCuda = 2, kPinned = 3;
  static constexpr uint8_t kFloat = 2;

  char* base;
  int32_t device, device_index, rank;
  uint8_t kind, bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t offset;

  float* floats() const { return reinterpret_cast<float*>(base + offset); }
  // Torch's builds for other makers' GPUs also call them "cuda".
  bool is_reachable() const { return device == kCpu || device == kCuda || device == kPinned; }
  // Or -1 on the host.
  int32_t gpu() const { return device == kCuda ? device_index : -1; }

  bool holds_contiguous_floats() const {
    if (kind != kFloat || bits != 32 || lanes != 1) return false;
    if (!strides || std::count(shape, shape + rank, 0)) return true;
    int64_t pitch = 1;
    for (int32_t axis = rank - 1; axis >= 0; pitch *= shape[axis--]) {
      if (shape[axis] != 1 && strides[axis] != pitch) return false;
    }
    return true;
  }
};

// Laid out as the start of DLPack 1's DLPackExchangeAPI.
struct Exchange {
  uint32_t major_version, minor_version;
  const void* unused[4];
  int (*describe)(void* object, Tensor* tensor);
};

// False, with nothing done, unless the kernel can take the tensors as they are. `out` is like `x`,
// and `misfit` is like `y` or, on the CPU, None.
inline bool try_step(const py::capsule& table, py::handle x, py::handle y, py::handle matrix,
                     float step, py::handle out, py::handle misfit, uintptr_t stream) {
  const Exchange& exchange = *table.get_pointer<Exchange>();
  if (exchange.major_version != 1) throw std::runtime_error("torch has an unknown DLPack version");
  const py::handle objects[] = {x, y, matrix, out, misfit};
  Tensor tensors[5];
  const auto& [images, readings, entries, result, scratch] = tensors;
  for (size_t index = 0; index < (misfit.is_none() ? 4 : 5); ++index) {
    Tensor& tensor = tensors[index];
    if (exchange.describe(objects[index].ptr(), &tensor) != 0) throw py::error_already_set();
    if (!tensor.is_reachable() || tensor.gpu() != images.gpu()) return false;
    if (!tensor.holds_contiguous_floats()) return false;
  }
  const int32_t leading = images.rank - 1;
  if (leading < 0 || readings.rank != images.rank || entries.rank != 2) return false;
  const int64_t rows = entries.shape[0], columns = entries.shape[1];
  if (!rows || !columns || readings.shape[leading] != rows || images.shape[leading] != columns ||
      !std::equal(images.shape, images.shape + leading, readings.shape)) {
    return false;
  }
  size_t frames = 1;
  for (int32_t axis = 0; axis < leading; ++axis) frames *= images.shape[axis];
  std::vector<float> own_misfit(misfit.is_none() ? frames * rows : 0);
  const csgan_gradient_step_args args = {images.gpu() >= 0 ? CSGAN_DEVICE_CUDA : CSGAN_DEVICE_CPU,
                                         std::max(images.gpu(), 0),
                                         pointer<void>(stream),
                                         frames,
                                         size_t(rows),
                                         size_t(columns),
                                         step,
                                         entries.floats(),
                                         images.floats(),
                                         readings.floats(),
                                         result.floats(),
                                         misfit.is_none() ? own_misfit.data() : scratch.floats()};
  call_without_gil([&](csgan_error* error) { return csgan_gradient_step(&args, error); });
  return true;
}

}  // namespace csgan::python
