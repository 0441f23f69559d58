"""Sensing matrices and stacks of patterns."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod

import numpy as np

from pycsgan.files.containers import open_container
from pycsgan.files.image_arrays import same_axes
from pycsgan.files.images import read_images
from pycsgan.files.messages import setting
from pycsgan.files.names import (
    CONTAINER_SUFFIXES,
    TABLE_SUFFIXES,
    TIFF_SUFFIXES,
    Source,
    is_container,
    is_table,
    split_source,
)
from pycsgan.files.stored import Stored
from pycsgan.files.tables import open_table
from pycsgan.operators import Operator, blockwise, hadamard
from pycsgan.operators.grid import Grid
from pycsgan.runtime.sensor import MAX_MATRIX_ENTRIES, as_images, sensing_matrix

_ROW_NAMES = ("rows", "order", "ordering", "index", "idx")
USUAL_NAMES = ("A", "Phi", "H", "patterns")


def read_matrix(
    source: Source, shape: Sequence[int], *, order: str | None = None, decimal: str | None = None
) -> np.ndarray:
    """A as float64 (m, n), acting on `image.reshape(-1)` whatever order the file was in.

    Args:
        source: A .npy, .npz, .mat, HDF5 or CSV file that holds (m, n), or a stack of patterns
            (m, *shape) or (*shape, m); or pictures of the patterns, as `read_images` takes them.
            "rig.mat:Phi" names a variable.
        shape: One image's shape.
        order: "F" if the rows of an (m, n) matrix act on MATLAB's `x(:)`, or "C" if on NumPy's
            `x.reshape(-1)`. A .mat or text file needs it, and for the others it is "C".
        decimal: If the file is a table, its decimal mark, as for `open_measurements`.

    Raises:
        TypeError: The matrix is complex.
        ValueError: The file is damaged or ambiguous, or its matrix does not fit `shape`.
    """
    return _read_matrix(source, [tuple(shape)], order, decimal)


def read_blockwise(
    source: Source,
    shape: Sequence[int],
    block: int | Sequence[int],
    *,
    order: str | None = None,
    decimal: str | None = None,
) -> Operator:
    """`operators.blockwise` for the matrix in a file, which is read as by `read_matrix`.

    The matrix acts on one channel of a block, or on all of its channels together.
    """
    grid = Grid.of(tuple(shape))
    sides = grid.sides("block", block)
    matrix = _read_matrix(source, [sides, grid.resized(*sides)], order, decimal)
    return blockwise(matrix, shape, sides)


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
    path, variable = split_source(source)
    with ExitStack() as stack:
        if is_container(path):
            stored = open_container(path, variable, _ROW_NAMES, stack)
        else:
            stored = open_table(path, stack)
        rows = stored.whole().astype(np.float64)
    if first_row not in (0, 1) and (first_row is not None or 0 not in rows):
        raise ValueError(
            f"{source} may number its rows from 0, or from 1 as MATLAB does; say which with "
            + setting("first_row", "0 or 1")
        )
    if order is None and (first_row == 1 or path.suffix.lower() == ".mat"):
        raise ValueError(
            f"{source} seems to be from MATLAB. Give {setting('order', 'F')} if the rig lays each "
            "row into its pattern column by column, as reshape does, or C if row by row"
        )
    return hadamard(shape, m, ordering=rows - (first_row or 0), order=order or "C")


def _read_matrix(
    source: Source, shapes: list[tuple[int, ...]], order: str | None, decimal: str | None
) -> np.ndarray:
    """The matrix for the first of `shapes` that the file fits."""
    path, variable = split_source(source)
    with ExitStack() as stack:
        if is_container(path):
            stored = open_container(path, variable, USUAL_NAMES, stack)
        elif is_table(path):
            stored = open_table(path, stack, prod(shapes[0]), decimal=decimal)
        elif path.is_dir() or path.suffix.lower() in (".zip", *TIFF_SUFFIXES):
            patterns = as_images(read_images(path), np.float64)
            stored = Stored(str(path), patterns.shape, patterns.itemsize, patterns.__getitem__)
            order = "C"
        else:
            raise ValueError(
                f"{path} must be one of {', '.join(CONTAINER_SUFFIXES + TABLE_SUFFIXES)}, or a "
                "folder, zip or TIFF of patterns"
            )
        if prod(stored.shape) > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"{stored.name} is {stored.shape}; the limit is {MAX_MATRIX_ENTRIES:,} entries"
            )
        shape = next((shape for shape in shapes if _fits(stored.shape, shape)), shapes[0])
        flat, has_order = len(stored.shape) == 2, sum(size > 1 for size in shape) > 1
        may_be_matlab = stored.matlab or is_table(path)
        if order is None and flat and has_order and may_be_matlab and _fits(stored.shape, shape):
            raise ValueError(
                f"{stored.name} is a 2-D matrix, which does not show the order of its pixels, and "
                f"the wrong one spoils every image. Give {setting('order', 'F')} if it acts on "
                "MATLAB's x(:), column by column, or C if it acts on the image row by row"
            )
        array = stored.whole()
    try:
        return sensing_matrix(array, shape, order or ("F" if stored.matlab and not flat else "C"))
    except ValueError as error:
        raise ValueError(f"{stored.name}: {error}") from None


def _fits(axes: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether `axes` are those of a matrix, or of a stack of patterns, for images of `shape`."""
    if len(axes) == 2:
        return axes[1] == prod(shape)
    return same_axes(axes[1:], shape) or same_axes(axes[:-1], shape)
