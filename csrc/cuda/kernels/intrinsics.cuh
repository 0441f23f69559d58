// All the PTX and architecture-specific calls that the kernels use. The tests run the kernels on
// the CPU by supplying these few functions, and a cuda_runtime.h, of their own.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#ifndef __CUDACC__
#include <host_intrinsics.h>
#else
#include <cuda_fp16.h>

namespace csgan::cuda {

// The block's dynamic shared memory. No kernel declares any other.
__device__ __forceinline__ uint4* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return dynamic_shared;
}

// Lets later kernels start, so that they have their indices and first weights ready in time.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Waits until the previous kernel's writes are visible. A kernel that may overlap its predecessor
// calls this, in every thread, before it touches the workspace or returns; so all earlier kernels
// have ended too. It does nothing in an ordinary launch. The compiler may move an __ldg after it,
// so loads that are meant to come first are plain ones.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The host launches clusters only if the kernel was compiled for sm_90 or later.
__device__ __forceinline__ uint32_t cluster_rank() {
#if __CUDA_ARCH__ >= 900
  return __clusterRelativeBlockRank();
#else
  return 0;
#endif
}

// A barrier for all the cluster's threads, which also orders their shared-memory accesses.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;" ::: "memory");
#endif
}

// Stores to the same place as `shared` in the shared memory of block `rank` of the cluster.
__device__ __forceinline__ void store_in_block([[maybe_unused]] uint32_t rank, float* shared,
                                               float value) {
#if __CUDA_ARCH__ >= 900
  const auto local = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(local), "r"(rank));
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(remote), "f"(value) : "memory");
#else
  *shared = value;
#endif
}

// Rounds to nearest, with `low` in the low 16 bits.
__device__ __forceinline__ uint32_t pack_halves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

// Tensor-core products, c += a * b, called by a whole warp. With g = lane / 4 and t = lane % 4, a
// register holds the two halves at depths 2t and 2t + 1 (plus 8 for a2, a3 and b1) of
//   a0, a2: row g        a1, a3: row g + 8        b0, b1: column g
// and c holds columns 2t and 2t + 1 of row g, then of row g + 8.
__device__ __forceinline__ void mma_m16n8k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b0));
}

__device__ constexpr bool has_sm_80_mma() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

__device__ __forceinline__ void mma_m16n8k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2,
                                             uint32_t a3, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

// The same in TF32, which reads the top 19 bits of each float, and needs sm_80. a0, a1 and b0 are
// at depth t, and a2, a3 and b1 at depth t + 4.
__device__ __forceinline__ void mma_tf32(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2,
                                         uint32_t a3, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

}  // namespace csgan::cuda
#endif
