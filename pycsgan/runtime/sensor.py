"""The one place where users' matrices and images are checked and put in canonical form."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array

MAX_MATRIX_ENTRIES = 2**30
MAX_FORMED_ENTRIES = 2**27
"""The limit on a matrix that is formed from an operator, where the user never held it."""
MAX_PROBED_PIXELS = 2**16
"""A `LinearOperator` is applied once for each pixel."""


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
    An operator, a sparse matrix or a SciPy or PyLops `LinearOperator` is made dense.
    """
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' (NumPy) or 'F' (MATLAB's x(:)); got {order!r}")
    shape = tuple(shape)
    pixels = math.prod(shape)
    if hasattr(A, "image_shape"):
        check_built_for(A.image_shape, shape, order)
    dims = tuple(getattr(A, "dims", ())) if hasattr(A, "matvec") else ()  # As PyLops has them.
    if len(dims) == len(shape) > 1:
        check_built_for(dims[::-1] if order == "F" else dims, shape, "C")
    array = as_real_array(_formed(A), "A")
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


def check_built_for(image_shape: tuple[int, ...], shape: Sequence[int], order: str) -> None:
    """Refuses an operator that was made for other images, even ones with as many pixels."""
    if [size for size in image_shape if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"A is an operator for images of shape {image_shape}; got {tuple(shape)}")
    if order != "C":
        raise ValueError(
            f"an operator knows its own pixel order, so order={order!r} does not apply; give it "
            "to the function that makes the operator"
        )


def check_formable(shape: tuple[int, int]) -> None:
    if int(shape[0]) * int(shape[1]) > MAX_FORMED_ENTRIES:
        raise ValueError(
            f"this needs A as a dense matrix, which is formed for at most {MAX_FORMED_ENTRIES:,} "
            f"entries; A has shape {shape}"
        )


def _formed(A: Any) -> Any:
    """The entries of something that only acts as a matrix. Anything else is passed through."""
    if hasattr(A, "image_shape"):
        return A.toarray()
    if not hasattr(A, "toarray") and not hasattr(A, "matvec"):
        return A
    check_formable(A.shape)
    if hasattr(A, "toarray"):
        return A.toarray()
    pixels = A.shape[1]
    if pixels > MAX_PROBED_PIXELS:
        raise ValueError(
            f"a LinearOperator may act on at most {MAX_PROBED_PIXELS:,} pixels; got {pixels:,}. "
            "Use one of pycsgan.operators"
        )
    # Only the forward map is used: a hand-written adjoint is often missing, or not the true one.
    # It gets flat vectors: on `matmat`'s columns, a transform of the last axis would do nothing.
    columns = [np.array(A.matvec(np.eye(1, pixels, pixel)[0])) for pixel in range(pixels)]
    return np.column_stack(columns)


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
