"""Subsampled Hadamard patterns, by a fast transform."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.operators.base import Operator
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.maps import Blocks, Gather, LinearMap, Step, chain
from pycsgan.runtime.arrays import as_real_array

ORDERINGS = ("natural", "sequency", "cake-cutting", "zig-zag")
# A stage of 16 fills one vector of the widest processors, and makes four passes do for 256x256.
_DIGIT_BITS = 4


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
    factors, places = _pruned_transform(pixels, rows)
    transform = _Kronecker(factors, grid.channels)
    spectra = np.arange(len(transform)).reshape(grid.leading, grid.trailing, -1)
    chosen = Gather(spectra[:, :, places].swapaxes(1, 2), spectra.size)
    unit = chain(Gather(planes, grid.size), transform, chosen)
    description = {"kind": "hadamard", "rows": rows}
    return Operator.with_orthogonal_rows(shape, unit, math.sqrt(pixels), description)


class _Kronecker(LinearMap):
    """The Kronecker product of `factors`, applied to each of `planes` consecutive runs.

    Each stage transforms the first digit of the index and leaves it last, so none needs a gather.
    """

    def __init__(self, factors: list[np.ndarray], planes: int) -> None:
        self._factors, self._planes = factors, planes
        size = math.prod(factor.shape[1] for factor in factors)
        stages: list[LinearMap] = []
        for factor in factors:
            outputs, radix = factor.shape
            stages.append(Blocks(factor, (planes, radix, size // radix, 1)))
            size = size // radix * outputs
        self._stages = chain(*stages)
        super().__init__(*self._stages.shape)

    def apply(self, rows: Any) -> Any:
        return self._stages.apply(rows)

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        return self._stages.lower(step, src, **epilogue)

    def _transposed(self) -> LinearMap:
        return _Kronecker([factor.T for factor in self._factors], self._planes)


def _pruned_transform(length: int, rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Orthonormal factors that make only the digits of `rows`, and each row's place in the result.

    Coarse patterns share few values of some digits, so most of the transform is never needed.
    """
    factors: list[np.ndarray] = []
    places = np.zeros_like(rows)
    bits = length.bit_length() - 1
    stages = max(1, -(-bits // _DIGIT_BITS))
    for width in np.diff(np.arange(stages + 1) * bits // stages).tolist():
        radix = 2**width
        length //= radix
        butterfly: np.ndarray = np.ones((1, 1))
        while len(butterfly) < radix:
            butterfly = np.kron(butterfly, [[1, 1], [1, -1]])
        digits, numbers = np.unique(rows // length % radix, return_inverse=True)
        factors.append(butterfly[digits] * radix**-0.5)
        places = places * len(digits) + numbers
    return factors, places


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
