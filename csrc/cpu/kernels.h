// The functions that are compiled once for each instruction set, and their plain arguments.
//
// Lengths and offsets count floats. Unless a comment says otherwise, a kernel may read (never
// write) up to kSlack floats past the end of an array; what it reads there, even while another
// thread writes it, affects no result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/program.h"
#include "cpu/winograd_matrices.h"

namespace csgan::cpu {

constexpr size_t kSlack = 16;
// The most frames that run together.
constexpr size_t kMaxGroup = 24;

// Where products go, and the epilogue on the way. The three buffers are indexed as dst is.
struct Output {
  float* dst = nullptr;
  float scale = 1;
  const float* bias = nullptr;
  const float* addend = nullptr;
  const float* gate = nullptr;
  const float* residual = nullptr;
  Activation activation = Activation::kIdentity;
  float alpha = 0;
};

// Whether the product kernels can apply it while the sums are still in registers: a scale, a bias,
// an addend, and a function that is the larger of a value and a fraction of it, or its gate. These
// two are static so that each instruction set has its own copy.
static inline bool is_simple(const Output& out) {
  const bool leaks = out.activation == Activation::kLeakyRelu && out.alpha >= 0 && out.alpha <= 1;
  return !out.residual && (out.activation <= Activation::kRelu || leaks);
}

static inline bool is_identity(const Output& out) {
  return out.scale == 1 && !out.bias && !out.addend && !out.gate && !out.residual &&
         out.activation == Activation::kIdentity;
}

// The left matrix of a product, never formed: row r is read at some offsets from src + starts[r].
// Its results go to dst + targets[r].
struct Rows {
  const float* src;
  const int32_t* starts;
  const int32_t* targets;
  size_t count;
};

// Consecutive offsets.
struct Segment {
  int32_t offset;
  int32_t length;
};

// The right matrix, in panels of Kernels::panel_width columns. A panel holds its rows one after
// another. The last is rounded up to whole vectors, and may be narrower, or one vector wider: a
// single vector would be slow on its own.
//
// The even and the odd rows are two such matrices, since two streams arrive from main memory faster
// than one. Both have room for half of the depth, rounded up.
struct Panels {
  const float* data;
  size_t depth;
  size_t columns;
  size_t odd_rows;   // from data
  const float* end;  // of the even rows of this and any matrices that follow it
};

// A product that skips zeros takes up to this many rows at once.
constexpr size_t kSparseRows = kMaxGroup;
// Its panels are at most this wide: with a broadcast and a load, 13 vectors fit in 16 registers.
static constexpr size_t sparse_width(size_t lanes) { return lanes < 16 ? 13 * lanes : 128; }
// It cuts the depth into this many nearly equal blocks, so that a block of a panel stays in L1.
static constexpr size_t sparse_blocks(size_t depth) { return (depth + 51) / 52; }

// Some columns of its right matrix: rows one after another, each rounded up to whole vectors.
struct SparsePanel {
  const float* data;
  size_t depth;
  size_t first_column, columns;
  const float* end;  // of this and any panels that follow it
};

// A non-zero value of a vector.
struct Entry {
  uint32_t index;
  float value;
};

// The processor's own prefetching is at its fastest with this many rows under way.
constexpr int kRowsAtOnce = 8;

// `count` rows that are `stride` apart. Nothing is read past a row's end.
template <class Float>
struct Strided {
  Float* data;
  size_t count;
  size_t stride;
};

// Two sets of this many rows of a large sensing matrix stay in L2.
constexpr int kStreamRows = 4;

// Winograd's transforms take a strip of tiles side by side. Between the two axes it is a line for
// each vertical point. A pass may write up to kSlack floats past the end of a line.
struct Lines {
  float* data;
  size_t count, pitch;
};

// The rows of src under a strip, and the zeros on each side of them.
struct InputRows {
  const float* rows[kMaxWinogradPoints];
  size_t before, length, after;
};

// A cell `width` long for each point of each tile. The input's have room for whole vectors.
struct TilePoints {
  float* data;
  size_t count, width;
  size_t tile_stride, point_stride;
};

// The rows of dst under a strip. Row r is at offset + r * pitch, if bit r of `inside` is set.
struct OutputRows {
  size_t offset, pitch, length;
  uint32_t inside;
  float* carry;  // lines that hold the overlap with the strip below
  bool follows;  // they hold that of the strip above
};

struct WinogradPasses {
  void (*input_down)(const InputRows&, const Lines&);
  void (*input_along)(const Lines&, const TilePoints&);
  void (*output_along)(const TilePoints&, const Lines&, float* carry);
  // The epilogue must be simple, with no gate. Its bias is indexed from the start of the rows.
  void (*output_down)(const Lines&, const OutputRows&, const Output&);
};

struct AdamStep {
  float rate;  // the learning rate over the first moment's bias correction
  float second_correction;
  float beta1, beta2, epsilon;
};

struct Kernels {
  const char* name;
  size_t lanes;
  size_t panel_width;
  size_t tile_rows;  // rows that a full-width tile computes at once

  // rows x panels, through the epilogue. Each result is summed in order of depth, so it does not
  // depend on the row's position or on the other rows.
  void (*multiply)(const Rows&, const int32_t* offsets, const Panels&, const Output&);
  // For multiply_sparse: a mask for each block of each row, whose `depth` values are consecutive.
  void (*find_nonzeros)(const Rows&, size_t depth, uint64_t* masks);
  // As multiply, but without the terms that are zero.
  void (*multiply_sparse)(const Rows&, const uint64_t* masks, const SparsePanel&, const Output&);
  // dst += value * row `index` of the matrix, for each entry, in sets of kRowsAtOnce. Neither this
  // nor dot_rows reads past a row's end.
  void (*add_rows)(const float* matrix, size_t stride, size_t length, const Entry*, size_t count,
                   float* dst);
  // dst[index] = row `index` of the matrix . vector, for each entry.
  void (*dot_rows)(const float* matrix, size_t stride, size_t length, const Entry*, size_t count,
                   const float* vector, float* dst);
  // For few columns: dst[targets[r] + c] = row r . weights[c], a row of `weights` being the
  // segments end to end. Reads nothing past a segment.
  void (*multiply_thin)(const Rows&, const Segment*, size_t segments, Strided<const float> weights,
                        float* dst);
  // products[f][i] = matrix[i] . vectors[f], all `length` long, for up to kMaxGroup frames.
  void (*project)(Strided<const float> matrix, Strided<const float> vectors, size_t length,
                  Strided<float> products);
  // out[f] = base[f] + scale * sum over i of amounts[f][i] * matrix[i]. A null base is zero; base
  // may be out.
  void (*combine)(Strided<const float> matrix, Strided<const float> amounts, size_t length,
                  float scale, const float* base, Strided<float> out);
  // Both for one frame, fetching the matrix once: misfit = y - matrix . x, and then out += scale *
  // sum over i of misfit[i] * matrix[i]. The number of rows is a multiple of kStreamRows.
  void (*stream_step)(Strided<const float> matrix, size_t length, const float* x, const float* y,
                      float scale, float* misfit, float* out);
  // The epilogue of src[r][i] * weight[i] for column first + i of the row at targets[r], i < count.
  // Null data is zero, null weight is one, and src may lie where its results go.
  void (*finish)(const Output&, Strided<const float> src, const float* weight,
                 const int32_t* targets, size_t first, size_t count);
  // For a tile that has_winograd.
  WinogradPasses (*winograd_passes)(int points, int taps, bool adds);
  // RESAMPLE on rows [begin, end) of one frame, before the epilogue.
  void (*resample)(const Geometry&, const int32_t* table, const float* weight, const float* src,
                   float* dst, size_t begin, size_t end);
  // CHANNELWISE on one frame, before the epilogue. Reads nothing past the weights.
  void (*channelwise)(const Geometry&, const float* weight, const float* src, float* dst);
  float (*sum_squares)(const float* values, size_t count);
  void (*adam)(const AdamStep&, const float* gradient, float* first, float* second, float* value,
               size_t count);
};

// Those that this processor can run, fastest first.
std::vector<const Kernels*> available_kernels();
// An empty name takes the environment's CSGAN_CPU_KERNELS, or else the fastest.
const Kernels& choose_kernels(const std::string& name);

// A model's `kernels` option: a name for choose_kernels, or "avx2/7" for the Plan's shuffle 7.
struct KernelsOption {
  static KernelsOption parse(std::string text);
  std::string name() const;

  const Kernels& kernels;
  size_t shuffle;
};

}  // namespace csgan::cpu
