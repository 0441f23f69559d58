"""What a sensor sees of smooth images, and the settings of ADMM that follow from it."""

from dataclasses import dataclass

import numpy as np

from pycsgan.operators import Operator
from pycsgan.operators.grid import Grid

_SMOOTH_WAVES = 3  # On each axis.
_LEAST_SHARE = 0.03
_LEAST_COARSE_SHARE = 0.75
_LEAST_COARSE_EIGENVALUE = 0.01  # Times the scale. Below it, A⁺y may be mostly noise.

_COARSE_PASSES = 3
_MOST_COMPACT_PASSES = 50
_SETTLING_PASSES = 200


@dataclass(frozen=True)
class Coverage:
    """How much of a smooth image an operator measures, and how strongly."""

    share: float
    """The share of the image's energy, its mean aside: about m/n for random patterns."""
    flat_share: float
    """The same for a constant image, which 0/1 patterns measure whole however few they are."""
    scale: float
    """`Operator.scale`, or more if smooth images meet larger eigenvalues, as under a blur."""
    coarse: bool
    """Whether A⁺y is already a whole picture that lacks only detail, as after down-sampling."""

    @classmethod
    def of(cls, operator: Operator) -> "Coverage":
        grid = Grid.of(operator.image_shape)
        values, right = operator.factors.values, operator.factors.right
        rows, columns = _cosines(grid.height), _cosines(grid.width)
        waves = [np.outer(row, column)[:, :, None] for row in rows for column in columns]
        probes = (np.broadcast_to(wave, grid.axes).ravel() for wave in waves[1:] or waves)
        energies = np.mean([(right @ x) ** 2 / (x @ x) for x in probes], 0)
        share = max(float(energies.sum()), _LEAST_SHARE)
        flat = (right @ np.ones(grid.size)) @ right

        # A median weighted by energy. The strongest direction may be the total brightness.
        order = np.argsort(values)[: max(len(values) - 1, 1)]
        running = np.cumsum(energies[order])
        met = values[order[np.searchsorted(running, running[-1] / 2)]] ** 2
        scale = max(operator.scale, float(met))
        steady = values.min() ** 2 > _LEAST_COARSE_EIGENVALUE * scale
        coarse = share > _LEAST_COARSE_SHARE and flat.min() > 0.5 and steady
        return cls(share, float(flat.mean()), scale, bool(coarse))

    @property
    def rho(self) -> float:
        """Small where few readings must all be met, and where A⁺y is nearly right already.

        Between those, a small rho makes the iterates ring and lets noise through.
        """
        return self.scale * self.share * max(2 / 3 * (1 - self.share), 0.1)

    def passes(self, compact: bool) -> int:
        """The most passes for OneNet's `compact` projector, or for any other.

        No prior is exact, so the point where ADMM settles can be worse than a good start. The
        compact projector fills holes at once, and needs passes only to make up for a small share.
        """
        if self.coarse:
            return _COARSE_PASSES
        return min(round(7 / self.share - 4), _MOST_COMPACT_PASSES) if compact else _SETTLING_PASSES


def _cosines(side: int) -> np.ndarray:
    return np.cos(np.pi / side * np.outer(range(min(_SMOOTH_WAVES, side)), np.arange(side) + 0.5))
