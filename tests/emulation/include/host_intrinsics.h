// The host's equivalents of csrc/cuda/kernels/intrinsics.cuh.
#pragma once

#include <cuda_runtime.h>

#pragma GCC visibility push(default)

namespace emulation {
// The address, in block `rank` of the cluster, of what this block has at `shared`.
float* in_block(uint32_t rank, float* shared);
}  // namespace emulation

namespace csgan::cuda {

uint4* shared_memory();
inline void admit_next_kernel() {}
void await_previous_kernel();
uint32_t cluster_rank();
void sync_cluster(const char* file = __builtin_FILE(), int line = __builtin_LINE());
inline void store_in_block(uint32_t rank, float* shared, float value) {
  *emulation::in_block(rank, shared) = value;
}
uint32_t pack_halves(float low, float high);
void mma_m16n8k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0);
bool has_sm_80_mma();
void mma_m16n8k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                  uint32_t b1);
void mma_tf32(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
              uint32_t b1);

}  // namespace csgan::cuda

#pragma GCC visibility pop
