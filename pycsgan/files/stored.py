"""An array that is still in its file, so that a long one can be read a piece at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array

MAX_BYTES = 16 << 30
"""The most that is read into memory at once. All of CelebA at 64x64 is 2.3 GiB."""

PIECE_VALUES = 1 << 20
"""About how many values of a long array are in memory at a time."""

MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
"""MATLAB's classes of numbers, and their dtypes."""

Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class Stored:
    name: str
    """The file, and the variable if it has one."""
    shape: tuple[int, ...]
    """As the program that saved it saw it."""
    itemsize: int
    fetch: Callable[[Index], Any]
    """Takes an entry for every axis."""
    matlab: bool = False
    note: str = ""
    """What the reader left out."""

    def read(self, index: Index) -> np.ndarray:
        """Real numbers in the file's own type, and in native byte order."""
        values = as_real_array(self.fetch(index), self.name)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def whole(self) -> np.ndarray:
        check_size(self.name, self.shape, self.itemsize)
        return self.read((slice(None),) * len(self.shape))


def check_size(name: object, shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_BYTES:
        raise ValueError(f"{name} declares shape {shape}, over the limit of {MAX_BYTES >> 30} GiB")


def mapped(
    name: str,
    path: Path,
    dtype: np.dtype,
    shape: tuple[int, ...],
    offset: int = 0,
    order: Any = "C",
) -> Stored:
    """Values that lie one after another in a binary file."""

    def fetch(index: Index) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)[index]
        # A mapping that stayed open would keep every page that it had touched in memory.
        return np.array(np.memmap(path, dtype, "r", offset, shape, order)[index])

    return Stored(name, shape, dtype.itemsize, fetch)
