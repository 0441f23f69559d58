// Quantiles of any number of durations, in a fixed amount of memory.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace csgan {

class Histogram {
 public:
  void add(double seconds) {
    int octave;
    const double fraction = std::frexp(std::clamp(seconds / kUnit, 0.5, kLongest), &octave);
    ++counts_[octave * kSteps + int((2 * fraction - 1) * kSteps)];
    ++total_;
    longest_ = std::max(longest_, seconds);
  }

  double longest() const { return longest_; }

  // At least `share` of the durations are within the result, which is at most one step high.
  double quantile(double share) const {
    uint64_t seen = 0;
    for (int index = 0; index < kOctaves * kSteps; ++index) {
      seen += counts_[index];
      if (seen < share * total_) continue;
      const double fraction = (1 + (index % kSteps + 1.0) / kSteps) / 2;
      return std::min(longest_, kUnit * std::ldexp(fraction, index / kSteps));
    }
    return longest_;
  }

 private:
  // From 30 ns to 50 days, in steps of at most 1.6%.
  static constexpr int kOctaves = 48, kSteps = 64;
  static constexpr double kUnit = 60e-9, kLongest = uint64_t{1} << (kOctaves - 2);

  std::array<uint64_t, kOctaves * kSteps> counts_{};
  uint64_t total_ = 0;
  double longest_ = 0;
};

}  // namespace csgan
