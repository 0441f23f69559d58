#include "cuda/plan.h"

#include <algorithm>
#include <numeric>

#include "cuda/kernels.h"
#include "cuda/one_launch_path.h"

namespace csgan::cuda {
namespace {

constexpr char kSquareTileLetter = 'c';

std::string family(char first, int count) {
  std::string letters(count, first);
  std::iota(letters.begin(), letters.end(), first);
  return letters;
}

std::string known_letters(bool fused, bool split, bool half) {
  return family(kDirectLetter, kThreadTileCount) + family(kTiledLetter, kBlockTileCount) +
         family(kFusedLetter, fused) + family(kSplitLetter, split ? kWarpTileCount : 0) +
         family(kHalfLetter, half ? kWarpTileCount : 0);
}

std::string path_name(const Plan& plan) {
  if (plan.cluster_size == 0) return plan.overlap ? "overlap:" : "layers:";
  return plan.cluster_size == 1 ? "block" : join("cluster", plan.cluster_size);
}

// The last letter stands for the remaining shapes too. A shape that cannot use its letter gets a
// general one, so that one letter can pin a whole program.
std::string resolve_letters(const DeviceProgram& program, const std::string& given) {
  std::string letters;
  for (size_t shape = 0; shape < program.shapes.size(); ++shape) {
    char letter = given[std::min(shape, given.size() - 1)];
    if (letters_for(program, shape).find(letter) == std::string::npos) {
      letter = is_half(letter) ? kSquareTileLetter : kDirectLetter;
    }
    letters += letter;
  }
  return letters;
}

Plan parse_plan(const DeviceProgram& program, const std::string& text, bool half) {
  const auto refuse = [&](const auto&... cause) {
    fail(CSGAN_ERROR_ARGUMENT, "cannot use the CUDA kernels \"", text.substr(0, 80),
         "\": ", cause...);
  };
  for (const int cluster_size : kClusterSizes) {
    const Plan plan{cluster_size, false, ""};
    if (text != path_name(plan)) continue;
    if (!OneLaunchPath::fits(program, cluster_size)) {
      refuse("a frame must fit in shared memory, and clusters need sm_90. Use \"layers:x\"");
    }
    return plan;
  }
  for (const bool overlap : {false, true}) {
    Plan plan{0, overlap, ""};
    if (text.rfind(path_name(plan), 0) != 0) continue;
    plan.letters = text.substr(path_name(plan).size());
    const std::string known = known_letters(true, program.device.has_tf32, half);
    if (plan.letters.empty() || plan.letters.find_first_not_of(known) != std::string::npos) {
      refuse("on this GPU and at this precision the letters must be among ", known);
    }
    if (plan.letters.size() > std::max<size_t>(program.shapes.size(), 1)) {
      refuse("this decoder has only ", program.shapes.size(), " shapes of layer");
    }
    if (overlap && !program.device.has_overlap) refuse("overlap needs sm_90. Use \"layers:\"");
    plan.letters = resolve_letters(program, plan.letters);
    return plan;
  }
  refuse("expected block, cluster2 to cluster16, layers:LETTERS or overlap:LETTERS");
  return {};
}

}  // namespace

bool is_half(char letter) { return kHalfLetter <= letter && letter < kHalfLetter + kWarpTileCount; }

bool is_tiled(char letter) { return kTiledLetter <= letter && letter < kFusedLetter; }

bool uses_tensor_cores(char letter) {
  return is_half(letter) || (kSplitLetter <= letter && letter < kDirectLetter);
}

int warp_tile_of(char letter) { return letter - (is_half(letter) ? kHalfLetter : kSplitLetter); }

bool Plan::uses_half() const { return std::any_of(letters.begin(), letters.end(), is_half); }

std::string letters_for(const DeviceProgram& program, size_t shape) {
  const size_t step = program.shapes[shape];
  const Product& product = program.steps[step].product;
  return known_letters(program.infos[step].fusable(), product.weights[kSplitPacking],
                       product.weights[kHalfPacking]);
}

std::string promising_letters(const DeviceProgram& program, size_t shape, uint32_t capacity) {
  const Product& product = program.steps[program.shapes[shape]].product;
  const size_t rows = size_t{capacity} * product.positions;
  // A tile that is over half empty loses to a smaller one, if there is one.
  const auto fits = [&](const auto& tile, size_t least_rows, size_t least_columns) {
    return size_t(tile.rows) <= std::max(2 * rows - 1, least_rows) &&
           size_t(tile.columns) <= std::max(size_t{2} * product.columns - 1, least_columns);
  };
  std::string letters;
  for (const char letter : letters_for(program, shape)) {
    const bool is_promising = is_tiled(letter) ? fits(kBlockTiles[letter - kTiledLetter], 0, 16)
                              : uses_tensor_cores(letter)
                                  ? fits(kWarpTiles[warp_tile_of(letter)], 16, 16)
                                  : true;
    if (is_promising) letters += letter;
  }
  return letters;
}

std::string format_plans(const std::vector<Plan>& plans) {
  std::string text;
  for (const Plan& plan : plans) {
    const bool has_no_products = plan.cluster_size == 0 && plan.letters.empty();
    text += join(text.empty() ? "" : ",", path_name(plan),
                 has_no_products ? std::string(1, kDirectLetter) : plan.letters);
  }
  return text;
}

std::vector<Plan> parse_plans(const DeviceProgram& program, const std::string& text, bool half) {
  std::vector<Plan> plans;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    plans.push_back(parse_plan(program, text.substr(start, end - start), half));
    start = end + 1;
  }
  plans.resize(program.capacities.size(), Plan(plans.back()));
  return plans;
}

}  // namespace csgan::cuda
