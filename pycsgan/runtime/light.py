"""Estimates a frame's light level from its own readings, by what example frames look like."""

from dataclasses import dataclass

import numpy as np

TINY = 1e-30
"""Added to divisors, so that a frame without light stays finite."""
_MOST_EXAMPLES, _MOST_VALUES = 4096, 2**22
_RIDGES = 10.0 ** np.arange(-3, 3)
# The ridge all but spares a feature that is this much larger than the rest.
_EMPHASIS = 100.0


@dataclass(frozen=True)
class LightMeter:
    """The level is `max(weights @ y + slope * |y|, floor * |y|)`, so it doubles when y does."""

    weights: np.ndarray
    slope: float
    floor: float

    @staticmethod
    def examples_wanted(readings: int) -> int:
        """More frames than this add only time to `fit`."""
        return min(max(_MOST_VALUES // readings, 64), _MOST_EXAMPLES)

    @classmethod
    def fit(cls, y: np.ndarray) -> "LightMeter":
        """The meter that reads nearest to 1 on frames like `y`, (N, m), by ridge regression."""
        norms = np.linalg.norm(y, axis=1, keepdims=True)
        if not 0 < norms.max(initial=0) < np.inf:
            raise ValueError("the example images must be finite, and give readings other than zero")
        left, values, right = np.linalg.svd(np.hstack([y, _EMPHASIS * norms]), full_matrices=False)
        powers, targets = values**2, left.sum(0)

        def leave_one_out_error(ridge: float) -> float:
            kept = powers / (powers + ridge)
            return float(np.square((1 - left @ (kept * targets)) / (1 - left**2 @ kept)).sum())

        # The least ridge is what noise 30 dB below the readings would add.
        ridge = min(_RIDGES * np.square(y).mean(1).sum(), key=leave_one_out_error)
        solution = (targets * values / (powers + ridge)) @ right
        weights = solution[:-1].astype(np.float32)  # As a decoder file holds them.
        return cls(weights, float(_EMPHASIS * solution[-1]), float(0.25 / norms.max()))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The level of each frame of `y`, (..., m), as (..., 1)."""
        norms = np.linalg.norm(y, axis=-1, keepdims=True)
        estimate = y @ self.weights[:, None] + self.slope * norms
        return np.maximum(estimate, self.floor * norms + TINY)
