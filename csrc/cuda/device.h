// Finding a GPU, and what it can do.
#pragma once

#include <initializer_list>
#include <string>

namespace csgan::cuda {

struct Device {
  int index;
  int multiprocessors;
  size_t memory_bytes;
  size_t shared_bytes;  // the most that one block may have
  int one_launch_threads;
  // These need both a GPU and compiled kernels of sm_80, and then of sm_90.
  bool has_tf32;
  bool has_clusters;
  bool has_overlap;
};

// Throws, saying what is missing, unless GPU `index` exists.
void require_device(int index);
// GPU `index` must be current. Also lifts the one-launch kernel's limits to those of the GPU.
Device open_device(int index);
int multiprocessor_count(int index);
// Throws unless each of `arrays` is null or memory that GPU `index` can reach. A kernel that met
// any other address would end all use of CUDA in the process.
void require_reachable(int index, std::initializer_list<const void*> arrays);
std::string describe_devices();

}  // namespace csgan::cuda
