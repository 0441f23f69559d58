// Chooses how the threads of a block share a tile of the direct or the tensor-core product.
#pragma once

#include "cuda/steps.h"

namespace csgan::cuda {

// Where a product is to run.
struct DirectTarget {
  size_t frames;
  int threads;
  int multiprocessors;
  bool one_launch;  // one block on each multiprocessor, with src in its shared memory
};

// The layout with the fewest estimated cycles among those with thread tiles `first` to `last`.
// There are hundreds for each layer, too many to time. It depends on its arguments alone, so a
// pinned choice of kernels always sums in the same order.
DirectLayout choose_direct_layout(const Product& product, const Phase* phases,
                                  const DirectTarget& target, int first, int last);

// The `slice_bits` of launch_tensor_product: the fewest that give each tensor core two warps, so
// that one multiplies while the other loads.
int choose_slice_bits(const Product& product, const Phase* phases, const DirectTarget& target,
                      Packing packing, int warp_tile);

}  // namespace csgan::cuda
