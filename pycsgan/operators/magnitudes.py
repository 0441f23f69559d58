"""|A|, entry by entry: the light that a sensor's patterns let through, whatever their signs."""

from dataclasses import dataclass

import numpy as np

from pycsgan.operators.bands import Banded
from pycsgan.operators.base import Operator
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import LinearMap, Matrix, chain
from pycsgan.operators.matrices import blockwise
from pycsgan.operators.storage import Sensor
from pycsgan.operators.walsh import hadamard

# Entries that are meant to be equal may differ by this much, having been stored as float32.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Magnitudes:
    """A structured operator is never made dense to find these."""

    absolute: LinearMap
    peak: float
    """The largest entry of |A|."""
    uniform: bool = False
    """Whether all the rows of |A| are the same, as with ±1 patterns."""
    all_on_row: int | None = None
    """A row of A that equals `peak` everywhere."""


def magnitudes(sensor: Sensor) -> Magnitudes:
    if not isinstance(sensor, Operator):
        return _dense(sensor)
    description, shape = sensor.description, sensor.image_shape
    gain = description.get("gain", 1.0)
    match description["kind"]:
        case "dense":
            return _dense(sensor.toarray())
        case "blockwise":
            block = gain * np.abs(description["matrix"])
            return Magnitudes(blockwise(block, shape, description["block"]), float(block.max()))
        case "hadamard":
            grid, rows = Grid.of(shape), np.ravel(description["rows"])
            copies = np.zeros((len(rows), 1), int), np.full((len(rows), 1), gain)
            totals = hadamard(shape, ordering=[0])
            absolute = chain(totals, Banded((grid.leading, 1, grid.trailing), copies))
            grey = grid.channels == 1
            all_on_row = int(rows.argmin()) if grey and rows.min() == 0 else None
            return Magnitudes(absolute, gain, grey, all_on_row)
    # Masks and averages have no negative entries, and one size of positive ones.
    return Magnitudes(sensor, float((np.ones(len(sensor)) @ sensor).max()))


def _dense(matrix: np.ndarray) -> Magnitudes:
    absolute = np.abs(matrix)
    peak = float(absolute.max())
    all_on = np.flatnonzero(matrix.min(1) >= (1 - _ROUNDING) * peak)
    uniform = bool(np.ptp(absolute, axis=0).max() <= _ROUNDING * peak)
    return Magnitudes(Matrix(absolute), peak, uniform, int(all_on[0]) if all_on.size else None)
