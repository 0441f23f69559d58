"""Sensing matrices and stacks of patterns."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod

import numpy as np

from pycsgan.files.containers import (
    CONTAINER_SUFFIXES,
    Source,
    is_container,
    open_container,
    split_source,
)
from pycsgan.files.images import read_images
from pycsgan.files.measurements import read_array
from pycsgan.files.messages import setting
from pycsgan.files.tables import TABLE_SUFFIXES, open_table
from pycsgan.operators import Operator, hadamard
from pycsgan.runtime.sensor import MAX_MATRIX_ENTRIES, as_images, sensing_matrix

USUAL_NAMES = ("A", "Phi", "H", "patterns")


def read_matrix(source: Source, shape: Sequence[int], *, order: str | None = None) -> np.ndarray:
    """A as float64 (m, n), acting on `image.reshape(-1)` whatever order the file was in.

    Args:
        source: A .npy, .npz, .mat, HDF5 or CSV file that holds (m, n), or a stack of patterns
            (m, *shape) or (*shape, m); or pictures of the patterns, as `read_images` takes them.
            "rig.mat:Phi" names a variable.
        shape: One image's shape.
        order: "F" if the rows of an (m, n) matrix act on MATLAB's `x(:)`, or "C" if on NumPy's
            `x.reshape(-1)`. A .mat or text file needs it, and for the others it is "C".

    Raises:
        TypeError: The matrix is complex.
        ValueError: The file is damaged or ambiguous, or its matrix does not fit `shape`.
    """
    path, variable = split_source(source)
    with ExitStack() as stack:
        if is_container(path):
            stored = open_container(path, variable, USUAL_NAMES, stack)
        elif path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            stored = open_table(path, stack, prod(shape))
        elif path.is_dir() or path.suffix.lower() in (".zip", ".tif", ".tiff"):
            return _checked(str(path), as_images(read_images(path), np.float64), shape, "C")
        else:
            raise ValueError(
                f"{path} must be one of {', '.join(CONTAINER_SUFFIXES + TABLE_SUFFIXES)}, or a "
                "folder, zip or TIFF of patterns"
            )
        if prod(stored.shape) > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"{stored.name} is {stored.shape}; the limit is {MAX_MATRIX_ENTRIES:,} entries"
            )
        flat = len(stored.shape) == 2
        has_order = sum(size > 1 for size in shape) > 1
        fits = flat and stored.shape[1] == prod(shape)
        if order is None and fits and has_order and (stored.matlab or not is_container(path)):
            raise ValueError(
                f"{stored.name} is a 2-D matrix, which does not show the order of its pixels, and "
                f"the wrong one spoils every image. Give {setting('order', 'F')} if it acts on "
                "MATLAB's x(:), column by column, or C if it acts on the image row by row"
            )
        order = order or ("F" if stored.matlab and not flat else "C")
        return _checked(stored.name, stored.whole(), shape, order)


def read_hadamard(
    source: Source,
    shape: Sequence[int],
    m: int | None = None,
    *,
    first_row: int | None = None,
    order: str | None = None,
) -> Operator:
    """The Hadamard operator for a file that lists rows of Sylvester's matrix, as a rig shows them.

    `first_row` is the number that the list gives the all-on row, 0 or 1, and is needed unless the
    list holds a 0. `order` is as for `read_matrix`, and is needed if the list is from MATLAB.
    """
    rows = read_array(source, ("rows", "order", "ordering", "index", "idx")).astype(np.float64)
    if first_row not in (0, 1) and (first_row is not None or 0 not in rows):
        raise ValueError(
            f"{source} may number its rows from 0, or from 1 as MATLAB does; say which with "
            + setting("first_row", "0 or 1")
        )
    if order is None and (first_row == 1 or split_source(source)[0].suffix.lower() == ".mat"):
        raise ValueError(
            f"{source} seems to be from MATLAB. Give {setting('order', 'F')} if the rig lays each "
            "row into its pattern column by column, as reshape does, or C if row by row"
        )
    return hadamard(shape, m, ordering=rows - (first_row or 0), order=order or "C")


def _checked(name: str, array: np.ndarray, shape: Sequence[int], order: str) -> np.ndarray:
    try:
        return sensing_matrix(array, shape, order)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
