// The kernels are compiled together, because nvcc reads the headers again for each source file and
// each architecture.
#include "cuda/kernels/data_step.cu"
#include "cuda/kernels/float_product.cu"
#include "cuda/kernels/half_product.cu"
#include "cuda/kernels/layers.cu"
#include "cuda/kernels/one_launch.cu"
