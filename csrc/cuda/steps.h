// A program as the kernels see it: plain records, with buffers turned into workspace offsets.
//
// Frame f of a buffer starts `f * FrameLayout::size + offset` floats into the workspace, on a
// 16-byte boundary. A workspace holds under 2^31 floats, so indices into it take 32 bits. Offsets
// into weights and into the caller's arrays take 64.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/program.h"
#include "core/readings.h"

namespace csgan::cuda {

constexpr int kWarpSize = 32;

// Divides numbers below 2^31 by one multiplication (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(size_t value) {
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < value) ++shift;
    const uint64_t excess = (uint64_t{1} << shift) - value;
    return {static_cast<uint32_t>(value), static_cast<uint32_t>((excess << 32) / value + 1), shift};
  }
  __host__ __device__ uint32_t quotient(uint32_t n) const {
    return (static_cast<uint32_t>((uint64_t{n} * multiplier) >> 32) + n) >> shift;
  }
  __host__ __device__ uint32_t remainder(uint32_t n) const { return n - quotient(n) * value; }
};

// An Epilogue and its destination. The bias of element e is `bias[e % bias_period]`.
struct Output {
  const float* bias;
  Divisor bias_period;
  int32_t dst;
  int32_t addend;  // this and the next two may be kNone
  int32_t gate;
  int32_t residual;
  Activation activation;
  float alpha;
  float scale;
};

// The orders in which a product's weights are kept; packing.h describes them.
enum Packing { kPlainPacking, kSplitPacking, kHalfPacking, kPackingCount };

// How much of the depth the tensor-core product takes at a time.
__host__ __device__ constexpr uint32_t stage_depth(Packing packing) {
  return packing == kHalfPacking ? 32 : 16;
}

// The dst positions of a product that share their taps. A transposed convolution has a phase for
// each remainder of its stride, so it never multiplies an inserted zero. Other products have one.
struct alignas(16) Phase {
  int64_t first_chunk[kPackingCount];  // where its weights start
  Divisor positions;                   // in one frame
  Divisor width;
  Divisor taps_x;
  Pair src_origin;  // what the first tap of the first position reads
  Pair dst_origin;
  uint32_t depth;  // taps * channels

  // A quad is four consecutive values of the depth.
  __host__ __device__ uint32_t quads() const { return (depth + 3) / 4; }
};

// A dense layer or a convolution as a matrix product: a row is a position in a frame, a column is
// a dst channel, and the depth runs over (tap y, tap x, src channel). A dense layer has one pixel.
struct Product {
  const uint4* weights[kPackingCount];  // null for kernels that may not run it
  float half_scale;  // undoes the power of two that centres the half weights in their range
  bool aligned;      // whether each quad is one 16-byte load, which may run past the depth
  uint32_t zeros;    // FrameLayout::zeros of the first frame, which stands in for the padding
  int32_t first_phase;
  Divisor phases;
  Divisor channels;  // of src
  uint32_t columns;
  uint32_t positions;  // of the largest phase
  uint32_t src_height;
  uint32_t src_width;
  uint32_t dst_width;
  Pair src_stride;  // between positions
  Pair tap_stride;
  Pair dst_stride;
};

// The outputs that one thread of the direct product sums, and the weight chunks that it keeps in
// flight for each column to cover the latency of L2.
struct ThreadTile {
  int rows;
  int columns;
  int prefetch;
};
constexpr int kThreadTileCount = 3;
__host__ __device__ constexpr ThreadTile thread_tile(int index) {
  return index == 0 ? ThreadTile{1, 1, 4} : index == 1 ? ThreadTile{4, 1, 2} : ThreadTile{4, 4, 2};
}

// How a block's threads share a tile of the direct product: the thread index holds, from its low
// bits up, a column, a slice of the depth and a group of rows.
struct DirectLayout {
  int32_t thread_tile;
  int32_t column_bits;
  int32_t slice_bits;
  int32_t group_bits;
  Divisor column_tiles;
  uint32_t tiles;  // for the most frames that the launch takes
};

// Code tests for ranges of these, so their order matters.
enum class Kind : int32_t {
  kProduct,
  kMap,
  kGather,
  kResample,
  kChannelwise,
  kSumSquares,
  kAdam,
  kSelect,
  kFlag,
  kSnapshot,
  kRecall,
  kKeep,
  kRemainders,
  kBegin,
  kEnd,
  kLoopEnd,
};

struct Elementwise {
  const float* weight;
  const int32_t* table;
  Divisor weight_period;
  int32_t aux[3];
  int32_t count;        // the status that kFlag gives, or the place of kRecall's or kKeep's part
  Shape src;            // for kResample and kChannelwise
  uint32_t dst_height;  // these four are for kResample
  Divisor dst_width;
  Divisor dst_channels;
  Pair taps;
  float beta[2];  // these three are for kAdam
  float log_beta[2];
  float epsilon;
};

// The passes of all open loops are counted in one 64-bit word, the innermost in the highest bits.
// They fit, because a program runs at most kMaxInstructionRuns instructions.
struct LoopEnd {
  int32_t first_step;
  int32_t count;
  int32_t first_bit;
  int32_t unsettled;  // the offset of REPEAT's src, or kNone
};

// The whole warps that run a block step on the layers path.
struct alignas(8) Crew {
  uint16_t first_thread;
  uint16_t threads;
  bool waits;  // whether the block has to meet before this step
};

// One instruction, one of the two products of a data step, or the start or end of a frame.
struct alignas(16) Step {
  Kind kind;
  int32_t src;
  uint32_t size;  // of dst; of src for kSumSquares, kSnapshot and kKeep
  Crew crew;
  DirectLayout direct;
  Output output;
  union {
    Product product;
    Elementwise elementwise;
    LoopEnd loop;
  };
};

// Whether one block runs `step` for a frame by itself: because it needs the whole frame or its
// state, or because sharing out so little work would cost more than it saves.
__host__ __device__ inline bool is_block_step(const Step& step) {
  constexpr uint32_t kSmall = 2048;
  const Kind kind = step.kind;
  if (kind == Kind::kSumSquares || (Kind::kFlag <= kind && kind <= Kind::kEnd)) return true;
  return step.size <= kSmall && (kind == Kind::kMap || kind == Kind::kGather ||
                                 kind == Kind::kAdam || kind == Kind::kSelect);
}

// Whether an element-wise step can take its elements four at a time.
__host__ __device__ inline bool has_whole_quads(const Step& step) {
  if (step.kind == Kind::kResample) return step.elementwise.dst_channels.value % 4 == 0;
  return step.kind == Kind::kMap && step.size % 4 == 0;
}

// What the engine keeps for each frame beside the program's buffers.
struct FrameState {
  int32_t status;
  int32_t snapshots;
};

struct FrameLayout {
  uint32_t size;
  uint32_t readings;  // these six are offsets
  uint32_t image;
  uint32_t residual;
  uint32_t state;
  uint32_t stop;   // where the one-launch kernel shares the host's request to stop
  uint32_t zeros;  // four of them
  uint32_t reading_count;
  uint32_t pixel_count;
  uint32_t state_size;  // for a warm start, as in Program
  size_t snapshots;
};

// The part of a Job that one launch or one pass through the workspace takes, in memory that the
// device can reach.
struct Batch {
  Readings readings;
  float* images;
  float* residuals;  // these five may be null
  int32_t* statuses;
  float* history;
  const float* previous_state;
  float* next_state;
  uint32_t frames;
  int32_t loop_limit;
};

// The layers path's graphs name no array of the caller's and no number of frames. The first
// kernel of a call leaves those here for the others to read.
struct CallState {
  Batch batch;
  uint32_t live_frames;  // zero while the remaining passes of a loop are being skipped
  int32_t settled_loop;  // that loop's LoopEnd::first_bit
  uint64_t passes;       // as in LoopEnd
};

// The layers path's memory, as seen by launches for up to `capacity` frames.
struct Workspace {
  float* frames;
  CallState* call;
  uint32_t capacity;
  bool always_full;  // live_frames is sure to be `capacity`, which saves a trip to memory
};

}  // namespace csgan::cuda
