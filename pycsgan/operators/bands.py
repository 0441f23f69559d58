"""Maps with a few taps for each output along one axis: what `RESAMPLE` computes."""

from typing import Any

import numpy as np

from pycsgan.operators.maps import Gather, LinearMap, Step, chain
from pycsgan.runtime.program import Geometry, Op

Band = tuple[np.ndarray, np.ndarray]
"""One axis of a `RESAMPLE`: src positions and their weights, both (dst length, taps)."""

_LANES = 8


class Banded(LinearMap):
    """Maps the middle axis of `grid`, (before, length, after), by a few taps for each output."""

    def __init__(self, grid: tuple[int, int, int], band: Band) -> None:
        before, length, after = self.grid = grid
        self.positions, self.weights = band[0], band[1].astype(np.float64)
        super().__init__(before * len(self.positions) * after, before * length * after)

    def apply(self, rows: Any) -> Any:
        lines = rows.reshape(-1, *self.grid[1:])
        positions, weights = self._like(rows, "positions"), self._like(rows, "weights")
        taps = range(self.positions.shape[1])
        total: Any = sum(lines[:, positions[:, tap]] * weights[:, tap, None] for tap in taps)
        return total.reshape(len(rows), len(self))

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        before, inputs, after = self.grid
        length, taps = self.positions.shape
        if after == 1 and before >= _LANES and length * taps > 2 * (length + inputs):
            # The engine's vectors run along the last axis, which is worth two transpositions.
            turned = Banded((1, inputs, before), (self.positions, self.weights))
            stages = _transposition(before, inputs), turned, _transposition(length, before)
            return chain(*stages).lower(step, src, **epilogue)
        return step(
            Op.RESAMPLE,
            len(self),
            src,
            table=np.concatenate([np.arange(before), self.positions.ravel()]),
            weight=np.concatenate([np.ones(before), self.weights.ravel()]),
            geometry=Geometry(self.grid, (before, length, after), (1, taps)),
            **epilogue,
        )

    def _transposed(self) -> LinearMap:
        before, length, after = self.grid
        band = transposed_band((self.positions, self.weights), length)
        return Banded((before, len(self.positions), after), band)


def transposed_band(band: Band, length: int) -> Band:
    """The band that maps back onto `length` positions."""
    positions, weights = band
    readers, taps = np.nonzero(weights)
    order = np.argsort(positions[readers, taps], kind="stable")
    readers, taps = readers[order], taps[order]
    sources = positions[readers, taps]
    slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
    shape = (length, slots.max(initial=0) + 1)
    new_positions, new_weights = np.zeros(shape, int), np.zeros(shape)
    new_positions[sources, slots], new_weights[sources, slots] = readers, weights[readers, taps]
    return new_positions, new_weights


def _transposition(rows: int, columns: int) -> Gather:
    return Gather(np.arange(rows * columns).reshape(rows, columns).T, rows * columns)
