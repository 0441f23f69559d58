// The Cook-Toom matrices that correlate d with g in `points` multiplies:
//
//   result = output * ((weight * g) .* (input * d))
//
// The last point is at infinity. Data only: the instruction sets must share no functions.
#pragma once

namespace csgan::cpu {

constexpr int kMaxWinogradPoints = 6;

struct WinogradMatrices {
  double input[kMaxWinogradPoints][kMaxWinogradPoints] = {};   // [point][position]
  double weight[kMaxWinogradPoints][kMaxWinogradPoints] = {};  // [point][tap]
  double output[kMaxWinogradPoints][kMaxWinogradPoints] = {};  // [cell][point]

  constexpr WinogradMatrices(int points, int taps) {
    // Pairing 2 with -1/2 rather than -2 keeps the entries, and so the rounding error, smaller.
    constexpr double kFinite[] = {0, 1, -1, 2, -0.5};
    const int infinity = points - 1, cells = points - taps + 1;
    for (int point = 0; point < points; ++point) {
      // The polynomial that vanishes at every other finite point, and its value at this one.
      double* polynomial = input[point];
      double value = polynomial[0] = 1;
      for (int other = 0; other < infinity; ++other) {
        if (other == point) continue;
        for (int power = infinity; power >= 0; --power) {
          polynomial[power] =
              (power > 0 ? polynomial[power - 1] : 0) - kFinite[other] * polynomial[power];
        }
        if (point < infinity) value *= kFinite[point] - kFinite[other];
      }
      if (point == infinity) break;
      double raised = 1;
      for (int power = 0; power < points; ++power, raised *= kFinite[point]) {
        if (power < taps) weight[point][power] = raised / value;
        if (power < cells) output[power][point] = raised;
      }
    }
    weight[infinity][taps - 1] = output[cells - 1][infinity] = 1;
  }
};

}  // namespace csgan::cpu
