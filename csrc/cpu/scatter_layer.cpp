#include "cpu/scatter_layer.h"

#include <cstring>

namespace csgan::cpu {
namespace {

// dst[to + i] += products[from + i], for a few i.
struct Piece {
  int32_t from, to;
};

// A paired piece also adds the products that lie `partner` further on.
template <size_t kWidth, bool kPaired>
void add_pieces(const std::vector<Piece>& pieces, const float* products, ptrdiff_t partner,
                float* dst) {
  for (const Piece piece : pieces) {
    float sums[kWidth], terms[2][kWidth];
    std::memcpy(sums, dst + piece.to, sizeof sums);
    std::memcpy(terms[0], products + piece.from, sizeof sums);
    if (kPaired) std::memcpy(terms[1], products + piece.from + partner, sizeof sums);
    for (size_t index = 0; index < kWidth; ++index)
      sums[index] += kPaired ? terms[0][index] + terms[1][index] : terms[0][index];
    std::memcpy(dst + piece.to, sums, sizeof sums);
  }
}

class ScatterLayer final : public Layer {
 public:
  ScatterLayer(const Kernels& kernels, const Filter& filter, std::unique_ptr<Layer> products)
      : kernels_(kernels),
        filter_(filter),
        products_(std::move(products)),
        products_size_(frame_stride(tap_products(filter).dst_size())) {
    // Reading part of a value that was just written stalls, so pixels whose taps overlap are
    // added in separate sweeps.
    const Axis &y = filter.y, &x = filter.x;
    const int32_t sweeps = ceil_divide(x.kernel, x.stride);
    for (int32_t sweep = 0; sweep < sweeps; ++sweep) {
      for (int32_t row = 0; row < y.src; ++row) {
        for (int32_t column = sweep; column < x.src; column += sweeps) list_pieces(row, column);
      }
    }
  }

  size_t scratch_size(size_t) const override { return products_size_ + products_->scratch_size(1); }

  void run(const Call& call) const override {
    Call first_step = {
        1,       nullptr,    {},       {call.scratch}, 1, call.scratch + products_size_,
        nullptr, call.parts, call.team};
    const Axis &y = filter_.y, &x = filter_.x;
    const ptrdiff_t partner =
        ptrdiff_t(y.stride - x.src * y.kernel) * x.kernel * ptrdiff_t(filter_.outputs);
    for (size_t frame = 0; frame < call.frames; ++frame) {
      first_step.src = call.src + frame * frame_stride(filter_.src_size());
      products_->run(first_step);
      float* const dst = call.out.dst + frame * frame_stride(filter_.dst_size());
      std::fill_n(dst, filter_.dst_size(), 0.0f);
      add_pieces<4, true>(fours_[1], call.scratch, partner, dst);
      add_pieces<4, false>(fours_[0], call.scratch, 0, dst);
      add_pieces<1, true>(ones_[1], call.scratch, partner, dst);
      add_pieces<1, false>(ones_[0], call.scratch, 0, dst);
    }
    finish_in_place(kernels_, call, filter_.dst_size());
  }

 private:
  // A row of taps is one stretch of memory, both in the products and in dst. It is paired, if it
  // can be, with the row of the pixel above that lands in the same place.
  void list_pieces(int32_t row, int32_t column) {
    const Axis &y = filter_.y, &x = filter_.x;
    const int32_t channels = int32_t(filter_.outputs), left = column * x.stride - x.padding;
    const int32_t first = std::max(0, -left), end = std::min(x.kernel, x.dst - left);
    for (int32_t tap = 0; tap < y.kernel && first < end; ++tap) {
      const int32_t target = row * y.stride - y.padding + tap;
      const bool leads = tap / y.stride % 2 == 0;
      if (target < 0 || target >= y.dst || (!leads && row + 1 < y.src)) continue;
      const bool paired = leads && row > 0 && tap + y.stride < y.kernel;
      const int32_t from =
          (((row * x.src + column) * y.kernel + tap) * x.kernel + first) * channels;
      const int32_t to = (target * x.dst + left + first) * channels;
      const int32_t length = (end - first) * channels;
      int32_t done = 0;
      for (; done + 4 <= length; done += 4) fours_[paired].push_back({from + done, to + done});
      for (; done < length; ++done) ones_[paired].push_back({from + done, to + done});
    }
  }

  const Kernels& kernels_;
  const Filter filter_;
  const std::unique_ptr<Layer> products_;
  const size_t products_size_;
  std::vector<Piece> fours_[2], ones_[2];  // alone, and paired
};

}  // namespace

bool suits_scatter(const Filter& filter) {
  constexpr double kMaxProducts = 80 * 1024;
  const Axis &y = filter.y, &x = filter.x;
  return filter.transposed && y.dilation == 1 && x.dilation == 1 && x.kernel > 1 &&
         1.0 * y.src * x.src * y.kernel * x.kernel * filter.outputs <= kMaxProducts;
}

Filter tap_products(const Filter& filter) {
  Filter products = filter;
  products.outputs *= filter.y.kernel * filter.x.kernel;
  for (Axis* axis : {&products.y, &products.x}) *axis = {axis->src, axis->src, 1, 1, 0, 1};
  return products;
}

Cost scatter_cost(const Filter& filter, const Cost& products, size_t frames) {
  const size_t length = filter.x.kernel * filter.outputs;
  const double pieces =
      1.0 * filter.y.src * filter.x.src * filter.y.kernel * (length / 4 + length % 4);
  return {products.cycles_per_frame + 3 * pieces + 0.5 * filter.dst_size(),
          products.weight_bytes * frames};
}

std::unique_ptr<Layer> make_scatter_layer(const Kernels& kernels, const Filter& filter,
                                          std::unique_ptr<Layer> products) {
  return std::make_unique<ScatterLayer>(kernels, filter, std::move(products));
}

}  // namespace csgan::cpu
