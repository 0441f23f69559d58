"""The classical estimates that a decoder is compared with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pycsgan import admm, metrics
from pycsgan.operators import Operator
from pycsgan.runtime.decoder import Decoder

LINEAR, WAVELET, PSEUDO_INVERSE = "linear estimate", "ℓ1-wavelet", "pseudo-inverse"

_WAVELET_PASSES, _TUNING_IMAGES = 300, 8
# As shares of the operator's scale times the peak.
_WAVELET_WEIGHTS = (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4)
# ADMM is quickest when its threshold, weight / rho, is about this share of the peak.
_WAVELET_THRESHOLD = 0.1


def linear_estimate(decoder: Decoder, y: Any) -> np.ndarray | None:
    """The linear estimate for (N, readings), if the decoder starts from one."""
    metadata = decoder.metadata
    if not isinstance(metadata, dict) or metadata.get("method") not in ("unrolled", "linear"):
        return None
    return decoder.decode(y, history=True).history[:, 0].copy()


class Baselines:
    """The classical estimates from calibrated readings of `truth`."""

    def __init__(self, plain: Decoder, truth: np.ndarray, peak: float) -> None:
        self.plain, self.truth, self.peak = plain, truth, peak
        self.operator: Operator = plain.operator
        self.solvers: dict[int, Decoder] = {}
        self.best = len(_WAVELET_WEIGHTS) // 2

    def __call__(self, y: np.ndarray) -> dict[str, np.ndarray]:
        linear = linear_estimate(self.plain, y)
        return ({} if linear is None else {LINEAR: linear}) | {
            WAVELET: self._tuned_wavelet(y).decode(y).image,
            PSEUDO_INVERSE: self.operator.least_squares(y),
        }

    def _tuned_wavelet(self, y: np.ndarray) -> Decoder:
        sample = slice(None, None, -(-len(y) // _TUNING_IMAGES))

        def error(place: int) -> float:
            estimate = self._wavelet(place).decode(y[sample]).image
            return float(metrics.mse(self.truth[sample], estimate).mean())

        self.best = _descend(error, self.best, len(_WAVELET_WEIGHTS))
        return self._wavelet(self.best)

    def _wavelet(self, place: int) -> Decoder:
        if place not in self.solvers:
            weight = _WAVELET_WEIGHTS[place] * self.operator.scale * self.peak
            self.solvers[place] = admm.compile(
                admm.Wavelet(weight),
                self.operator,
                rho=weight / (_WAVELET_THRESHOLD * self.peak),
                iterations=_WAVELET_PASSES,
                tolerance=1e-4 * self.peak,
                threads=self.plain.threads,
            )
        return self.solvers[place]


def _descend(error: Callable[[int], float], start: int, count: int) -> int:
    """The nearest local minimum among places 0 to `count`."""
    errors = {start: error(start)}
    while True:
        best = min(errors, key=errors.__getitem__)
        untried = [k for k in (best - 1, best + 1) if 0 <= k < count and k not in errors]
        if not untried:
            return best
        errors[untried[0]] = error(untried[0])
