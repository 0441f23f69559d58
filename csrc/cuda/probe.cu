// Built while configuring, to learn whether nvcc and its host compiler can build the back end.
#include <cuda_runtime.h>

#include <cmath>
#include <functional>

// Before 12.3, a graph cannot hold kernels that overlap.
#if CUDART_VERSION < 12030
#error pycsgan needs CUDA 12.3 or later
#endif

int main() { return cudaDeviceSynchronize(); }
