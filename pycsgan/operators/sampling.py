"""Operators that read pixels, or means of them: masks and down-sampling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.operators.bands import Band
from pycsgan.operators.base import Operator
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.maps import Gather, Matrix, chain
from pycsgan.runtime.arrays import as_real_array

_MOST_SQUARES = 2**20
_MOST_FACTOR = 2**16
_BOXES_TOGETHER = 16
_WIDEST_MULTIPLIED_BOX = 32


def mask(keep: Any, shape: Sequence[int] | None = None) -> Operator:
    """Reads the values at which `keep` is true, in C order, as `image[keep]` does.

    `keep` has the image's shape, or just its height and width if `shape` is given.
    """
    keep = as_real_array(keep, "keep")
    shape = checked_shape(keep.shape if shape is None else shape)
    grid = Grid.of(shape)
    if not np.isin(keep, (0, 1)).all():
        raise ValueError("keep must hold only True and False, or 1 and 0; threshold it first")
    if keep.shape == (grid.height, grid.width):
        keep = np.broadcast_to(keep[:, :, None], grid.axes)
    elif keep.squeeze().shape != tuple(size for size in shape if size > 1):
        raise ValueError(
            f"keep must have shape {shape} or {(grid.height, grid.width)}; got {keep.shape}"
        )
    kept = np.flatnonzero(keep)
    if not kept.size:
        raise ValueError("the mask hides every pixel, so it measures nothing")
    description = {"kind": "mask", "kept": kept}
    return Operator.with_orthogonal_rows(shape, Gather(kept, grid.size), 1, description)


def pixel_mask(shape: Sequence[int], drop: float = 0.5, *, seed: int = 0) -> Operator:
    """Hides each value, in each channel apart, with probability `drop`."""
    if not 0 <= drop < 1:
        raise ValueError(f"drop must be at least 0 and below 1; got {drop}")
    return mask(np.random.default_rng(seed).random(checked_shape(shape)) >= drop)


def block_mask(
    shape: Sequence[int], side: int | Sequence[int], *, corner: Sequence[int] | None = None
) -> Operator:
    """Hides a square or (height, width) in every channel: centred, or with its top-left corner."""
    grid = Grid.of(checked_shape(shape))
    sides, room = _room(grid, side)
    if corner is None:
        corner = [spare // 2 for spare in room]
    if len(corner) != 2:
        raise ValueError(f"corner must be (row, column); got {corner}")
    corner = [whole("corner", start, 0, spare) for start, spare in zip(corner, room, strict=True)]
    return _hide(shape, sides, [corner])


def scattered_mask(
    shape: Sequence[int], count: int = 10, side: int | Sequence[int] = 6, *, seed: int = 0
) -> Operator:
    """Hides `count` squares in every channel. They lie anywhere in the image, and may overlap."""
    sides, room = _room(Grid.of(checked_shape(shape)), side)
    size = (whole("count", count, most=_MOST_SQUARES), 2)
    return _hide(shape, sides, np.random.default_rng(seed).integers(0, room, size, endpoint=True))


def downsample(shape: Sequence[int], factor: int | Sequence[int]) -> Operator:
    """The mean of each box of `factor` pixels a side. The readings are the small image, flat.

    A box that overhangs the image gives the mean of the pixels that it covers.
    """
    shape = checked_shape(shape)
    grid = Grid.of(shape)
    tall, wide = (whole("factor", size, most=_MOST_FACTOR) for size in grid.sides("factor", factor))
    rows, columns = _boxes(grid.height, tall), _boxes(grid.width, wide)
    norms = np.outer(rows[1][:, 0], columns[1][:, 0])[:, :, None]
    norms = np.tile(norms, (grid.leading, 1, 1, grid.trailing)).ravel()
    description = {"kind": "downsample", "factor": [tall, wide]}
    if grid.width % wide or wide * grid.trailing > _WIDEST_MULTIPLIED_BOX:
        unit = grid.separable(rows, columns)
    else:
        # Taps along a row fill no vectors, so several boxes at a time go through a small matrix.
        boxes = grid.leading * len(rows[0]) * len(columns[0])
        together = math.gcd(boxes, _BOXES_TOGETHER)
        sums = np.kron(np.kron(np.eye(together), columns[1][:1]), np.eye(grid.trailing))
        unit = chain(grid.down(rows), Matrix(sums, boxes // together))
    return Operator.with_orthogonal_rows(shape, unit, norms, description)


def _room(grid: Grid, side: int | Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The hole's height and width, and how far it can move down and across."""
    height, width = grid.sides("side", side)
    if height > grid.height or width > grid.width:
        raise ValueError(f"a {height}x{width} hole does not fit in {grid.height}x{grid.width}")
    return (height, width), (grid.height - height, grid.width - width)


def _hide(shape: Sequence[int], sides: tuple[int, int], corners: Any) -> Operator:
    grid = Grid.of(checked_shape(shape))
    keep = np.ones((grid.height, grid.width), bool)
    for row, column in corners:
        keep[row : row + sides[0], column : column + sides[1]] = False
    return mask(keep, shape)


def _boxes(length: int, factor: int) -> Band:
    """Sums over runs of `factor` positions, each scaled to unit norm."""
    positions = np.arange(0, length, factor)[:, None] + np.arange(min(factor, length))
    inside = positions < length
    return positions.clip(0, length - 1), inside / np.sqrt(inside.sum(1, keepdims=True))
