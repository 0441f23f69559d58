// The functions that are compiled once for each instruction set, and their plain arguments.
//
// Lengths and offsets count floats. Unless a comment says otherwise, a kernel may read (never
// write) up to kSlack floats past the end of an array; what it reads there affects no result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/program.h"

namespace csgan::cpu {

constexpr size_t kSlack = 16;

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

// A stretch of a row of the left matrix, from the row's own start.
struct Segment {
  int32_t offset;
  int32_t length;
};

// The left matrix of a product, never formed: row r is its segments, from src + starts[r].
// Its results go to dst + targets[r].
struct Rows {
  const float* src;
  const int32_t* starts;
  const int32_t* targets;
  size_t count;
  const Segment* segments;
  size_t segment_count;
};

// Segments are at most this long, so that the weights for a run of them can stay in L2.
constexpr int32_t kMaxSegment = 512;

// The right matrix, in panels of Kernels::panel_width columns. A panel holds its rows one after
// another, and the last is narrower, rounded up to whole vectors.
struct Panels {
  const float* data;
  size_t depth;
  size_t columns;
};

// A non-zero value of a vector.
struct Entry {
  uint32_t index;
  float value;
};

// Enough sums in flight, from a single row, to hide the latency of a multiply-add.
constexpr int kSparsePanelVectors = 8;

// Rows given by their entries. The depth is cut into slabs, and row r's entries in slab s are
// [bounds[s * count + r], bounds[s * count + r + 1]).
struct SparseRows {
  const Entry* entries;  // followed by kEntriesAhead more, whose weights are only prefetched
  const uint32_t* bounds;
  const int32_t* targets;
  size_t count;
  size_t slabs, slab_depth;
  float* sums;  // scratch: a panel's width for each row
};
constexpr size_t kEntriesAhead = 8;

// `count` rows that are `stride` apart. Nothing is read past a row's end.
template <class Float>
struct Strided {
  Float* data;
  size_t count;
  size_t stride;
};

// Two sets of this many rows of a large sensing matrix stay in L2.
constexpr int kStreamRows = 4;

// One axis of a Winograd layer. Input plane a of cell j is src position in_origin[a] + j*in_step,
// and likewise for the output. Positions outside the image read zero and are not written.
constexpr int kMaxPlanes = 2;
struct WinogradAxis {
  int32_t tiles;
  int32_t in_size, in_step, in_planes, in_origin[kMaxPlanes];
  int32_t out_size, out_step, out_planes, out_origin[kMaxPlanes];
};

// Tiles [first, first + count) of a batch, numbered by frame, row and column. Their transforms are
// laid out as [point][tile][plane][channel], with channels rounded up to whole vectors.
struct WinogradTiles {
  WinogradAxis y, x;
  int points;  // on each axis: 3 to kMaxWinogradPoints
  int taps;    // 2 or 3; a tile gives points - taps + 1 cells on each axis
  size_t channels;
  size_t frame_stride;
  size_t first, count;
  float* transformed;
  size_t point_stride;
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
  void (*multiply)(const Rows&, const Panels&, const Output&);
  // The same for panels that are kSparsePanelVectors wide.
  void (*multiply_sparse)(const SparseRows&, const Panels&, const Output&);
  // dst[i] = row i of those panels . vector, for the index i of each entry. `sums` is scratch, with
  // a vector for each entry and kEntriesAhead more.
  void (*project_sparse)(const Entry*, size_t count, const Panels&, const float* vector,
                         float* sums, float* dst);
  // For few columns: dst[targets[r] + c] = row r . weights[c], a row of `weights` being the
  // segments end to end. Reads nothing past a segment.
  void (*multiply_thin)(const Rows&, Strided<const float> weights, float* dst);
  // products[f][i] = matrix[i] . vectors[f], all `length` long.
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
  // The epilogue of src[i] * weight[i] for dst[offset + i], i < count. Null src is zero, null
  // weight is one, and src may be dst + offset. The bias is indexed by i.
  void (*finish)(const Output&, size_t offset, const float* src, const float* weight, size_t count);
  // `zeros` is as long as a pixel's channels.
  void (*winograd_input)(const WinogradTiles&, const float* src, const float* zeros);
  void (*winograd_output)(const WinogradTiles&, const Output&);
  // RESAMPLE on one frame, before the epilogue.
  void (*resample)(const Geometry&, const int32_t* table, const float* weight, const float* src,
                   float* dst);
  // CHANNELWISE on one frame, before the epilogue. Reads nothing past the weights.
  void (*channelwise)(const Geometry&, const float* weight, const float* src, float* dst);
  void (*adam)(const AdamStep&, const float* gradient, float* first, float* second, float* value,
               size_t count);
};

// Those that this processor can run, fastest first.
std::vector<const Kernels*> available_kernels();
// An empty name takes the environment's CSGAN_CPU_KERNELS, or else the fastest.
const Kernels& choose_kernels(const std::string& name);

}  // namespace csgan::cpu
