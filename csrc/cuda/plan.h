// A choice of kernels, and its text, which docs/cuda.md describes for users.
#pragma once

#include <string>
#include <vector>

#include "cuda/device_program.h"

namespace csgan::cuda {

// The first letter of each family of product kernels. Later letters are its larger tiles.
constexpr char kDirectLetter = 'x';
constexpr char kTiledLetter = 'a';
constexpr char kSplitLetter = 'g';
constexpr char kHalfLetter = 'A';
constexpr char kFusedLetter = 'f';  // a whole data step

bool is_half(char letter);
bool is_tiled(char letter);
bool uses_tensor_cores(char letter);
int warp_tile_of(char letter);

constexpr int kClusterSizes[] = {1, 2, 4, 8, 16};

// How batches up to one of the program's capacities run.
struct Plan {
  int cluster_size = 0;  // of the one-launch path; zero means the layers path
  bool overlap = false;
  std::string letters;  // the layers path's kernel for each of DeviceProgram::shapes

  bool uses_half() const;
};

// The letters of the kernels that can run a shape.
std::string letters_for(const DeviceProgram& program, size_t shape);

// Those of them that are worth timing for `capacity` frames.
std::string promising_letters(const DeviceProgram& program, size_t shape, uint32_t capacity);

// These have a Plan for each of DeviceProgram::capacities.
std::string format_plans(const std::vector<Plan>& plans);
std::vector<Plan> parse_plans(const DeviceProgram& program, const std::string& text, bool half);

}  // namespace csgan::cuda
