"""Which axes of an image are its height and width."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycsgan.operators.bands import Band, Banded
from pycsgan.operators.maps import LinearMap, chain
from pycsgan.runtime.fileformat import MAX_RANK

MAX_PIXELS = 2**26
_MOST_LAST_CHANNELS = 4


@dataclass(frozen=True)
class Grid:
    """An image in C order, as (leading channels, height, width, trailing channels).

    A last axis is colour if it is short, and shorter than the first of three. A signal is one row.
    """

    leading: int
    height: int
    width: int
    trailing: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Grid":
        sizes = [size for size in shape if size > 1]
        if len(sizes) == 3 and sizes[2] <= _MOST_LAST_CHANNELS and sizes[2] < sizes[0]:
            return cls(1, *sizes)
        *leading, height, width = 1, 1, *sizes
        return cls(math.prod(leading), height, width, 1)

    @property
    def axes(self) -> tuple[int, int, int, int]:
        return self.leading, self.height, self.width, self.trailing

    @property
    def channels(self) -> int:
        return self.leading * self.trailing

    @property
    def size(self) -> int:
        return math.prod(self.axes)

    def resized(self, height: int, width: int) -> tuple[int, ...]:
        """The shape of an image with these channels, and another height and width."""
        return tuple(size for size in (self.leading, height, width, self.trailing) if size > 1)

    def positions(self) -> np.ndarray:
        """Each pixel's place in the flat image."""
        return np.arange(self.size).reshape(self.axes)

    def sides(self, name: str, value: Any) -> tuple[int, int]:
        """(height, width) from one length or two. One length leaves a signal its single row."""
        if not hasattr(value, "__len__"):
            value = (1 if self.height == 1 else value, value)
        if len(value) != 2:
            raise ValueError(f"{name} must be one length, or (height, width); got {value}")
        return whole(name, value[0]), whole(name, value[1])

    def down(self, rows: Band) -> LinearMap:
        """The map that applies a band down the image."""
        return Banded((self.leading, self.height, self.width * self.trailing), rows)

    def separable(self, rows: Band, columns: Band) -> LinearMap:
        """The map that applies one band down the image, and another across it."""
        across = Banded((self.leading * len(rows[0]), self.width, self.trailing), columns)
        return chain(self.down(rows), across)


def whole(name: str, value: Any, least: int = 1, most: int = MAX_PIXELS) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}; got {value}")
    return int(value)


def checked_shape(value: Any, name: str = "shape") -> tuple[int, ...]:
    """A length, or a sequence of them, as an image's shape."""
    sizes = tuple(value) if hasattr(value, "__len__") else (value,)
    if not 1 <= len(sizes) <= MAX_RANK:
        raise ValueError(f"{name} must have 1 to {MAX_RANK} axes; got {value}")
    shape = tuple(whole(f"each axis of {name}", size) for size in sizes)
    if math.prod(shape) > MAX_PIXELS:
        raise ValueError(f"{name} may hold at most {MAX_PIXELS:,} values; got {shape}")
    return shape
