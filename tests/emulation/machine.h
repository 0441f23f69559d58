// What the parts of the emulation share.
#pragma once

#include <cuda_runtime.h>

#include <mutex>
#include <string>

namespace emulation {

constexpr int kLanes = 32;

// The environment variables in cuda_runtime.h.
struct Settings {
  std::string gpu;
  int architecture;
  int multiprocessors;
  int block_threads;
  bool reversed;
  std::string overlap_fault;
  std::string skipped_barrier;
};
const Settings& settings();

// For what a GPU would punish with a hang or with undefined results.
[[noreturn]] void fault(const char* message);

// Every runtime call holds this.
std::unique_lock<std::recursive_mutex> lock();
int current_device();

// What every wait returns once a kernel has faulted.
extern cudaError_t lasting_error;

// Runs all the work that any stream holds.
void drain();
// Counts a call that is forbidden while a global capture is under way, and says if one is.
cudaError_t unsafe_call(size_t& counter);
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

// Makes AddressSanitizer, if it is there, report any use of GPU memory that only kernels write.
void hide_kernel_results(bool hidden);

struct Grid {
  unsigned blocks;
  unsigned threads;
  unsigned cluster_size;
  size_t shared_bytes;
  bool overlaps;
};
void run_grid(const Grid& grid, const std::function<void()>& run_thread);

// Waits for the whole warp, and then has `combine` called once with each lane's `operand`.
void join_warp(void* operand, void (*combine)(void* const* operands));

}  // namespace emulation
