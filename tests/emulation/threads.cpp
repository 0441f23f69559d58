// Runs a grid, one cluster at a time, with a fiber for each thread.
//
// Each warp, and each block of a cluster, runs as far ahead of the others as its barriers allow,
// and shared memory starts full of NaN, so a missing barrier tends to show in the results too.
#include <host_intrinsics.h>

#include <cstdlib>
#include <deque>
#include <utility>
#include <vector>

#include "fiber.h"
#include "machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
namespace {

enum class Wait { kNothing, kWarp, kBlock, kCluster, kDone };

// Consecutive barriers use different tokens. With one, a thread that is late to leave a barrier
// would be ordered after what an early one did before the next.
struct Barrier {
  char tokens[2];
  unsigned passed;
};

struct Block {
  uint4* shared;
  Barrier barrier;
  bool done;
};

void thread_main();

struct Thread {
  Fiber fiber{thread_main};
  Wait wait = Wait::kNothing;
  uintptr_t site = 0;  // which barrier or warp operation it waits at
  void* operand = nullptr;
  bool awaited_previous = false;
};

constexpr unsigned kMaxClusterSize = 16;

// Fibers stay suspended, so their records outlive main.
std::deque<Thread>& threads = *new std::deque<Thread>;
const Grid* grid;
const std::function<void()>* kernel;
Block blocks[kMaxClusterSize];
Barrier cluster_barrier;
char start_token, end_token;
Thread* thread;
unsigned rank;
bool results_hidden;  // from the start of a kernel that overlaps, until a thread of it waits

void wait_for(Wait wait, uintptr_t site) {
  thread->wait = wait;
  thread->site = site;
  Fiber::suspend();
}

void thread_main() {
  for (;;) {
    acquire(&start_token);
    thread->awaited_previous = false;
    (*kernel)();
    if (grid->overlaps && !thread->awaited_previous) {
      fault("a kernel that overlaps the previous one did not wait for it");
    }
    release(&end_token);
    wait_for(Wait::kDone, 0);
  }
}

void pass(Barrier& barrier, Wait wait, const char* file, int line) {
  const std::string& skipped = settings().skipped_barrier;
  if (!skipped.empty()) {
    const char* name = std::strrchr(file, '/') + 1;
    const size_t colon = std::strlen(name);
    if (skipped.compare(0, colon, name) == 0 && std::atoi(&skipped[colon + 1]) == line) return;
  }
  char* token = &barrier.tokens[barrier.passed % 2];
  release(token);
  wait_for(wait, line);
  acquire(token);
}

unsigned in_order(unsigned index, unsigned count) {
  return settings().reversed ? count - 1 - index : index;
}

// Runs `count` parts until each waits, as often as they all wait at `level`, and returns the first
// thread, whose wait is then everyone's.
template <class RunPart, class Release>
Thread& run_together(unsigned count, Wait level, RunPart run_part, Release release_all) {
  for (;;) {
    Thread& first = run_part(in_order(0, count));
    for (unsigned index = 1; index < count; ++index) {
      const Thread& other = run_part(in_order(index, count));
      if (other.wait != first.wait || other.site != first.site) {
        fault("threads that must meet at a barrier or a warp operation went different ways");
      }
    }
    if (first.wait != level) return first;
    release_all(first);
  }
}

Thread& run_warp(unsigned first_thread) {
  void* operands[kLanes];
  const auto run_lane = [&](unsigned lane) -> Thread& {
    threadIdx.x = first_thread + lane;
    Thread& mine = *(thread = &threads[rank * grid->threads + threadIdx.x]);
    ++counters.thread_switches;
    mine.fiber.resume();
    operands[lane] = mine.operand;
    return mine;
  };
  return run_together(kLanes, Wait::kWarp, run_lane, [&](const Thread& first) {
    reinterpret_cast<void (*)(void* const*)>(first.site)(operands);
  });
}

Thread& run_block(unsigned first_block, unsigned block_rank) {
  rank = block_rank;
  blockIdx.x = first_block + rank;
  Thread& first = run_together(
      grid->threads / kLanes, Wait::kBlock,
      [](unsigned warp) -> Thread& { return run_warp(warp * kLanes); },
      [](const Thread&) { ++blocks[rank].barrier.passed; });
  blocks[rank].done = first.wait == Wait::kDone;
  return first;
}

void run_cluster(unsigned first_block) {
  for (unsigned index = 0; index < grid->cluster_size; ++index) {
    blocks[index].done = false;
    std::memset(blocks[index].shared, 0xff, grid->shared_bytes);
  }
  cluster_barrier.passed = 0;
  release(&start_token);
  run_together(
      grid->cluster_size, Wait::kCluster,
      [&](unsigned index) -> Thread& { return run_block(first_block, index); },
      [](const Thread&) { ++cluster_barrier.passed; });
  acquire(&end_token);
}

}  // namespace

void run_grid(const Grid& shape, const std::function<void()>& run_thread) {
  ++counters.kernels_run;
  grid = &shape;
  kernel = &run_thread;
  if ((results_hidden = shape.overlaps)) hide_kernel_results(true);
  blockDim = shape.threads;
  gridDim = shape.blocks;
  while (threads.size() < shape.threads * shape.cluster_size) threads.emplace_back();
  for (unsigned index = 0; index < shape.cluster_size; ++index) {
    blocks[index].shared = static_cast<uint4*>(std::malloc(shape.shared_bytes));
  }
  const unsigned clusters = shape.blocks / shape.cluster_size;
  for (unsigned index = 0; index < clusters; ++index) {
    run_cluster(in_order(index, clusters) * shape.cluster_size);
  }
  for (unsigned index = 0; index < shape.cluster_size; ++index) std::free(blocks[index].shared);
}

void join_warp(void* operand, void (*combine)(void* const*)) {
  thread->operand = operand;
  wait_for(Wait::kWarp, reinterpret_cast<uintptr_t>(combine));
}

float* in_block(uint32_t other, float* shared) {
  if (other >= grid->cluster_size || cluster_barrier.passed == 0 || blocks[other].done) {
    fault("a store to the shared memory of a block that may not be running");
  }
  return reinterpret_cast<float*>(blocks[other].shared) +
         (shared - reinterpret_cast<float*>(blocks[rank].shared));
}

}  // namespace emulation

void __syncthreads(const char* file, int line) {
  using namespace emulation;
  pass(blocks[rank].barrier, Wait::kBlock, file, line);
}

namespace csgan::cuda {

uint4* shared_memory() { return emulation::blocks[emulation::rank].shared; }
void await_previous_kernel() {
  using namespace emulation;
  thread->awaited_previous = true;
  if (std::exchange(results_hidden, false)) hide_kernel_results(false);
}
uint32_t cluster_rank() { return emulation::rank; }
void sync_cluster(const char* file, int line) {
  emulation::pass(emulation::cluster_barrier, emulation::Wait::kCluster, file, line);
}

}  // namespace csgan::cuda
