// The Cook-Toom matrices that filter d with g in `points` multiplies:
//
//   convolution = interpolation' * ((weight * g) .* (evaluation * d))
//   correlation = evaluation' * ((weight * g) .* (interpolation * d))
//
// The points are zero if their number is even, then pairs p and -p, and last infinity. A pair's
// rows agree at even positions and are opposite at odd ones, which halves a transform's work.
// Data only: the instruction sets must share no functions.
#pragma once

namespace csgan::cpu {

// Each further point doubles the rounding error.
constexpr int kMaxWinogradPoints = 8;
constexpr int kMaxWinogradTaps = 5;

// The tiles that kernels are compiled for. Networks stack many layers of three taps, whose errors
// add up, so only two taps get the most points.
constexpr bool has_winograd(int points, int taps, bool adds) {
  if (taps == 1) return points == 1 && !adds;
  if (taps > 3) return points == 7 && taps <= kMaxWinogradTaps && !adds;
  return points > taps && points <= (taps == 2 ? 8 : 7);
}

struct WinogradMatrices {
  using Matrix = double[kMaxWinogradPoints][kMaxWinogradPoints];
  Matrix evaluation = {};     // [point][cell]
  Matrix interpolation = {};  // [point][position]
  Matrix weight = {};         // [point][tap]

  constexpr WinogradMatrices(int points, int taps) {
    // By the number of points: those that a search found to magnify rounding errors least.
    constexpr double kPairs[][3] = {
        {}, {}, {}, {1}, {1}, {0.375, 1.25}, {0.6875, 1.5}, {0.3125, 0.875, 1.75}, {0.5, 1, 2}};
    const int infinity = points - 1, cells = points - taps + 1, paired = 1 - points % 2;
    double finite[kMaxWinogradPoints] = {};
    for (int point = paired; point < infinity; point += 2) {
      finite[point] = kPairs[points][(point - paired) / 2];
      finite[point + 1] = -finite[point];
    }
    for (int point = 0; point < points; ++point) {
      // The polynomial that vanishes at every other finite point, and its value at this one.
      double* polynomial = interpolation[point];
      double value = polynomial[0] = 1;
      for (int other = 0; other < infinity; ++other) {
        if (other == point) continue;
        for (int power = infinity; power >= 0; --power) {
          polynomial[power] =
              (power > 0 ? polynomial[power - 1] : 0) - finite[other] * polynomial[power];
        }
        value *= finite[point] - finite[other];
      }
      if (point == infinity) break;
      const double lowest_even = polynomial[0] != 0 ? polynomial[0] : polynomial[2];
      double raised = 1;
      for (int power = 0; power < points; ++power, raised *= finite[point]) {
        polynomial[power] /= lowest_even;
        if (power < taps) weight[point][power] = raised * lowest_even / value;
        if (power < cells) evaluation[point][power] = raised;
      }
    }
    weight[infinity][taps - 1] = evaluation[infinity][cells - 1] = 1;
  }
};

}  // namespace csgan::cpu
