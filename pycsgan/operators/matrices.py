"""Operators that hold a matrix: for the whole image, or for each block of it."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
    joint = math.prod(np.shape(A)[1:]) == height * width * grid.channels
    axes = _block_axes(grid, (height, width), joint)
    matrix = sensing_matrix(A, tuple(size for size in axes if size > 1) or (1,), order).copy()
    blocks = _blocks(grid, axes, len(matrix))
    forward = chain(Gather(blocks, grid.size), Matrix(matrix, len(blocks)))
    description = {"kind": "blockwise", "block": [height, width], "matrix": matrix}
    factor = functools.partial(_block_factors, shape, description)
    return Operator(shape, forward, factor, description)


@dataclass(frozen=True)
class BlockGroup:
    """`count` blocks of one `shape`, each measured by `matrix`, and where their values lie."""

    count: int
    shape: tuple[int, ...]
    matrix: np.ndarray
    pixels: Gather
    readings: Gather


def block_groups(shape: tuple[int, ...], description: dict[str, Any]) -> Iterator[BlockGroup]:
    """Blocks that overhang the image lose columns of the matrix, so there are up to four groups."""
    grid, block, matrix = Grid.of(shape), description["block"], description["matrix"]
    axes = _block_axes(grid, block, joint=matrix.shape[1] > math.prod(block))
    blocks = _blocks(grid, axes, len(matrix))
    readings = np.arange(len(blocks) * len(matrix)).reshape(len(blocks), -1)
    patterns, kinds = np.unique(blocks >= 0, axis=0, return_inverse=True)
    for kind, inside in enumerate(patterns):
        members = np.flatnonzero(kinds.ravel() == kind)
        yield BlockGroup(
            len(members),
            tuple(int(places.max()) + 1 for places in inside.reshape(axes).nonzero()),
            matrix[:, inside],
            Gather(blocks[members][:, inside], grid.size),
            Gather(readings[members], readings.size),
        )


def _block_axes(grid: Grid, block: Sequence[int], joint: bool) -> tuple[int, ...]:
    return (grid.leading, *block, grid.trailing) if joint else (1, *block, 1)


def _dense(matrix: np.ndarray, shape: tuple[int, ...]) -> Operator:
    factor = functools.partial(_dense_factors, matrix)
    return Operator(shape, Matrix(matrix), factor, {"kind": "dense"})


def _blocks(grid: Grid, block: tuple[int, ...], readings: int) -> np.ndarray:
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


def _block_factors(shape: tuple[int, ...], description: dict[str, Any]) -> Factors:
    lefts, values, rights = [], [], []
    for group in block_groups(shape, description):
        left, singular, right = _svd(group.matrix)
        if singular.size:
            values.append(np.tile(singular, group.count))
            lefts.append(chain(group.readings, Matrix(left, group.count)))
            rights.append(chain(group.pixels, Matrix(right, group.count)))
    if not values:
        raise ValueError("A measures nothing: its non-zero entries all fall outside the image")
    return Factors(_stacked(lefts), np.concatenate(values), _stacked(rights))


def _stacked(maps: list[LinearMap]) -> LinearMap:
    if len(maps) == 1:
        return maps[0]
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
