"""Subsampled Hadamard patterns, by a fast transform."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.operators.base import Operator
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.maps import Gather, LinearMap, Matrix, chain
from pycsgan.runtime.arrays import as_real_array

ORDERINGS = ("natural", "sequency", "cake-cutting", "zig-zag")
# A stage of 16 fills one vector of the widest processors, and makes four passes do for 256x256.
_RADIX = 16


def hadamard(
    shape: Sequence[int],
    m: int | None = None,
    *,
    ordering: str | Sequence[int] | np.ndarray = "sequency",
    order: str = "C",
) -> Operator:
    """The first `m` rows, or all, of Sylvester's ±1 Hadamard matrix, in `ordering`.

    The height and width must be powers of two. Each channel is measured by the same patterns, and
    the readings are laid out as the image is, with the patterns in place of its height and width.

    Args:
        ordering: "natural"; "sequency", in which row k changes sign k times; "cake-cutting", by
            the number of pieces in a pattern; "zig-zag", as in JPEG, over the patterns' sign
            changes down and across; or natural row numbers, from 0, in the order shown.
        order: "F" if rows were laid into patterns column by column, as MATLAB's `reshape` does.
    """
    shape = checked_shape(shape)
    grid = Grid.of(shape)
    pixels = grid.height * grid.width
    if pixels & (pixels - 1):
        raise ValueError(
            f"Hadamard patterns need sides that are powers of two; got {grid.height}x{grid.width}. "
            "Pad the images, or pass the patterns as a matrix"
        )
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' (NumPy) or 'F' (MATLAB's x(:)); got {order!r}")
    slow, fast = (grid.height, grid.width) if order == "C" else (grid.width, grid.height)
    rows = _named(ordering, slow, fast) if isinstance(ordering, str) else _listed(ordering, pixels)
    rows = rows if m is None else rows[: whole("m", m, most=len(rows))]
    if order == "F":
        rows = rows % fast * slow + rows // fast

    planes = grid.positions().reshape(grid.leading, pixels, grid.trailing).swapaxes(1, 2)
    spectra = np.arange(grid.size).reshape(planes.shape)
    unit = chain(
        Gather(planes, grid.size),
        *_transform(grid.channels, pixels),
        Gather(spectra[:, :, rows].swapaxes(1, 2), grid.size),
    )
    description = {"kind": "hadamard", "rows": rows}
    return Operator.with_orthogonal_rows(shape, unit, math.sqrt(pixels), description)


def _transform(planes: int, length: int) -> list[LinearMap]:
    """Orthonormal stages. Each transforms the last digit of the index, then moves it first."""
    stages: list[LinearMap] = []
    left = length
    while left > 1:
        radix = min(left, _RADIX)
        butterfly: np.ndarray = np.ones((1, 1))
        while len(butterfly) < radix:
            butterfly = np.kron(butterfly, [[1, 1], [1, -1]])
        turned = np.arange(planes * length).reshape(planes, -1, radix).swapaxes(1, 2)
        stages += [Matrix(butterfly * radix**-0.5, turned.size // radix)]
        stages += [Gather(turned, turned.size)]
        left //= radix
    return stages


def _by_sequency(length: int) -> np.ndarray:
    """The natural row with k sign changes, for each k: its Gray code with the bits reversed."""
    gray, rows = np.arange(length) ^ (np.arange(length) >> 1), np.zeros(length, np.int64)
    for bit in range(length.bit_length() - 1):
        rows = (rows << 1) | ((gray >> bit) & 1)
    return rows


def _named(ordering: str, height: int, width: int) -> np.ndarray:
    if ordering not in ORDERINGS:
        raise ValueError(
            f"ordering must be {', '.join(map(repr, ORDERINGS))} or row numbers; got {ordering!r}"
        )
    if ordering == "natural":
        return np.arange(height * width)
    if ordering == "sequency":
        return _by_sequency(height * width)
    down, across = np.indices((height, width)).reshape(2, -1)
    rows = _by_sequency(height)[down] * width + _by_sequency(width)[across]
    if ordering == "cake-cutting":
        return rows[np.lexsort((rows, (down + 1) * (across + 1)))]
    diagonal = down + across
    return rows[np.lexsort((np.where(diagonal % 2, down, across), diagonal))]


def _listed(ordering: Any, pixels: int) -> np.ndarray:
    rows = as_real_array(ordering, "ordering")
    if rows.dtype.kind == "b" or not rows.size or rows.size != max(rows.shape, default=1):
        raise ValueError(f"ordering must be a list of row numbers; got {rows.dtype} {rows.shape}")
    valid = (rows >= 0) & (rows < pixels) & (rows == np.round(rows))
    if not valid.all():
        raise ValueError(
            f"row numbers must be whole, from 0 to {pixels - 1} (MATLAB's start at 1); "
            f"got {rows[~valid][0]}"
        )
    rows = rows.ravel().astype(np.int64)
    if len(np.unique(rows)) < len(rows):
        raise ValueError("ordering repeats a row; list it once, and average its readings")
    return rows
