"""The one place where users' matrices and images are checked and put in canonical form."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array

MAX_MATRIX_ENTRIES = 2**30


def as_images(images: Any, dtype: type[np.floating[Any]] = np.float32) -> np.ndarray:
    """Images as floats: integers are scaled by their dtype to [0, 1], and floats keep their units.

    Integers wider than 16 bits are refused: they nearly always hold values of a narrower type
    (0 to 255 in an int64), which scaling by the dtype would silently turn black.
    """
    array = as_real_array(images, "images")
    if array.dtype.kind not in "iu":
        return array.astype(dtype, copy=False)
    if array.dtype.itemsize > 2:
        raise TypeError(
            f"images of type {array.dtype.name} have no usual full scale; convert them to uint8 or "
            "uint16 to have them scaled to [0, 1], or to float to keep their units"
        )
    return array.astype(dtype) / dtype(np.iinfo(array.dtype).max)


def sensing_matrix(A: Any, shape: Sequence[int], order: str = "C") -> np.ndarray:
    """`A` as a float64 (m, n) matrix that acts on `image.reshape(-1)` for images of `shape`.

    `A` is (m, n), built for pixels in `order` ("F" is MATLAB's `x(:)`), or a stack of patterns
    (m, *shape) or (*shape, m), whose layout needs no order. Axes of length 1 may be left out.
    """
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' (NumPy) or 'F' (MATLAB's x(:)); got {order!r}")
    shape = tuple(shape)
    pixels = math.prod(shape)
    array = as_real_array(A, "A")
    if array.size > MAX_MATRIX_ENTRIES:
        raise ValueError(f"A has {array.size:,} entries; the limit is {MAX_MATRIX_ENTRIES:,}")
    if array.ndim > 2:
        matrix = _flatten_patterns(array, shape, order)
    elif array.ndim == 2 and array.shape[1] == pixels:
        matrix = array.reshape(len(array), *shape, order="F") if order == "F" else array
    else:
        transposed = array.ndim == 2 and len(array) == pixels
        raise ValueError(
            f"A must have shape (m, {pixels}) for images of shape {shape}; got {array.shape}"
            + (". It looks transposed: pass A.T" if transposed else "")
        )
    matrix = np.ascontiguousarray(matrix, np.float64).reshape(len(matrix), pixels)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"A must be finite; row {row} holds {matrix[row, column]}")
    if not matrix.any():
        raise ValueError(f"A measures nothing: it has shape {array.shape} and no non-zero entry")
    return matrix


def _flatten_patterns(stack: np.ndarray, shape: tuple[int, ...], order: str) -> np.ndarray:
    def is_image(axes: tuple[int, ...]) -> bool:
        return [size for size in axes if size != 1] == [size for size in shape if size != 1]

    first, last = is_image(stack.shape[1:]), is_image(stack.shape[:-1])
    if not first and not last:
        raise ValueError(
            f"a stack of patterns must have shape (m, *{shape}) or (*{shape}, m); got {stack.shape}"
        )
    # A cube fits both readings, and then the order tells whose convention it follows.
    return np.moveaxis(stack, -1, 0) if last and (order == "F" or not first) else stack
