// The kernels are compiled together, because nvcc reads the headers again for each source file and
// each architecture.
#include "cuda/kernels/data_step.cu"
#include "cuda/kernels/layers.cu"
#include "cuda/kernels/one_launch.cu"
#include "cuda/kernels/tensor_product.cu"
#include "cuda/kernels/tiled_product.cu"
