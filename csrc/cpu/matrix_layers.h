// Layers that read a row-major matrix where it lies in the file. A data step's matrix is often the
// largest constant and is used in both directions, so it is not copied or packed.
#pragma once

#include "cpu/layer.h"

namespace csgan::cpu {

struct DataStep {
  size_t frames, readings, pixels;
  const float* matrix;      // A, (readings, pixels)
  const float* correction;  // P transposed, of the same shape; may be A itself
  float scale;
  size_t reading_stride, pixel_stride;  // between frames
  const float* x;
  const float* y;
  float* misfit;  // receives y - Ax
  float* out;     // receives x + scale * P * misfit
  // There is one frame, and however the work is shared out it would never be in a group. So it may
  // be summed in an order of its own.
  bool alone;
};

// Reads nothing outside its arrays.
void run_data_step(const Kernels& kernels, const DataStep& step);

// For DATA_STEP, DENSE and DENSE_TRANSPOSED. `alone` is as in DataStep. A step leaves its misfit
// in aux[1], if there is one.
std::unique_ptr<Layer> make_matrix_layer(const Kernels& kernels, const Program& program,
                                         const Instruction& instruction, bool alone);

}  // namespace csgan::cpu
