"""Operators that hold a matrix: for the whole image, or for each block of it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.operators.base import Factors, Operator
from pycsgan.operators.grid import MAX_PIXELS, Grid, checked_shape, whole
from pycsgan.operators.maps import Gather, LinearMap, Matrix, Sum, chain
from pycsgan.runtime.sensor import MAX_MATRIX_ENTRIES, sensing_matrix

MAX_FACTORED_RANK = 2**14
# Directions weaker than this share of the strongest are lost in the rounding of float32 readings.
_RANK_TOLERANCE = 1e-6


def dense(A: Any, shape: Sequence[int], *, order: str = "C") -> Operator:
    """Any matrix, stack of patterns or `LinearOperator`. `order="F"` is for MATLAB's `x(:)`."""
    shape = checked_shape(shape)
    # The factors are kept, so they must not go stale when the caller changes its array.
    return _dense(sensing_matrix(A, shape, order).copy(), shape)


def gaussian(m: int, shape: Sequence[int], *, seed: int = 0) -> Operator:
    """`m` patterns with independent N(0, 1/m) entries, from `np.random.default_rng(seed)`."""
    shape = checked_shape(shape)
    m = whole("m", m, most=MAX_MATRIX_ENTRIES // math.prod(shape))
    return _dense(np.random.default_rng(seed).normal(0, m**-0.5, (m, math.prod(shape))), shape)


def blockwise(
    A: Any, shape: Sequence[int], block: int | Sequence[int], *, order: str = "C"
) -> Operator:
    """One matrix applied to each block of an image, which is padded with zeros to whole blocks.

    Readings come block by block, row by row. `A` is (k, pixels in a block), or a stack of such
    patterns, and measures each channel apart; with a column for each value of a block in every
    channel, it measures them together.
    """
    shape = checked_shape(shape)
    grid = Grid.of(shape)
    height, width = grid.sides("block", block)
    joint = np.ndim(A) > 1 and math.prod(np.shape(A)[1:]) == height * width * grid.channels
    axes = (grid.leading, height, width, grid.trailing) if joint else (1, height, width, 1)
    matrix = sensing_matrix(A, tuple(size for size in axes if size > 1) or (1,), order).copy()
    blocks = _blocks(grid, axes, len(matrix))
    forward = chain(Gather(blocks, grid.size), Matrix(matrix, len(blocks)))
    description = {"kind": "blockwise", "block": [height, width], "matrix": matrix}
    factor = functools.partial(_block_factors, matrix, blocks, grid.size)
    return Operator(shape, forward, factor, description)


def block_positions(operator: Operator) -> np.ndarray:
    """Where the pixels of each block of a `blockwise` operator lie, with -1 for padding."""
    grid, (height, width) = Grid.of(operator.image_shape), operator.description["block"]
    readings, columns = operator.description["matrix"].shape
    joint = columns > height * width
    axes = (grid.leading, height, width, grid.trailing) if joint else (1, height, width, 1)
    return _blocks(grid, axes, readings)


def _dense(matrix: np.ndarray, shape: tuple[int, ...]) -> Operator:
    factor = functools.partial(_dense_factors, matrix)
    return Operator(shape, Matrix(matrix), factor, {"kind": "dense"})


def _blocks(grid: Grid, block: tuple[int, int, int, int], readings: int) -> np.ndarray:
    counts = [-(-size // side) for size, side in zip(grid.axes, block, strict=True)]
    if (largest := math.prod(counts) * max(math.prod(block), readings)) > MAX_PIXELS:
        raise ValueError(f"the blocks hold {largest:,} values; the limit is {MAX_PIXELS:,}")
    padding = [(0, -size % side) for size, side in zip(grid.axes, block, strict=True)]
    padded = np.pad(grid.positions(), padding, constant_values=-1)
    split = padded.reshape([size for pair in zip(counts, block, strict=True) for size in pair])
    return split.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(math.prod(counts), -1)


def _dense_factors(matrix: np.ndarray) -> Factors:
    left, values, right = _svd(matrix)
    return Factors(Matrix(left), values, Matrix(right))


def _block_factors(matrix: np.ndarray, blocks: np.ndarray, pixels: int) -> Factors:
    """Blocks that overhang the image lose columns, so up to four matrices are factored."""
    readings = np.arange(len(blocks) * len(matrix)).reshape(len(blocks), -1)
    patterns, kinds = np.unique(blocks >= 0, axis=0, return_inverse=True)
    lefts, values, rights = [], [], []
    for kind, inside in enumerate(patterns):
        members = np.flatnonzero(kinds.ravel() == kind)
        left, singular, right = _svd(matrix[:, inside])
        if singular.size:
            values.append(np.tile(singular, len(members)))
            own_readings = Gather(readings[members], readings.size)
            own_pixels = Gather(blocks[members][:, inside], pixels)
            lefts.append(chain(own_readings, Matrix(left, len(members))))
            rights.append(chain(own_pixels, Matrix(right, len(members))))
    if not values:
        raise ValueError("A measures nothing: its non-zero entries all fall outside the image")
    return Factors(_stacked(lefts), np.concatenate(values), _stacked(rights))


def _stacked(maps: list[LinearMap]) -> LinearMap:
    ends = np.cumsum([len(part) for part in maps])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    pairs = zip(maps, places, strict=True)
    return Sum([chain(part, Gather(place, ends[-1]).T) for part, place in pairs])


def _svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By way of the smaller Gram matrix, which is several times faster, and exact enough."""
    if min(matrix.shape) > MAX_FACTORED_RANK:
        raise ValueError(
            f"least squares factors a matrix whose shorter side is at most {MAX_FACTORED_RANK:,}; "
            f"got shape {matrix.shape}. Use a structured operator"
        )
    if len(matrix) > matrix.shape[1]:
        right, values, left = _svd(matrix.T)
        return left, values, right
    powers, vectors = np.linalg.eigh(matrix @ matrix.T)
    kept = powers > _RANK_TOLERANCE**2 * powers[-1]
    left, values = np.ascontiguousarray(vectors.T[kept]), np.sqrt(powers[kept])
    return left, values, (left / values[:, None]) @ matrix
