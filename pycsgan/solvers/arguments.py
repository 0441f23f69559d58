"""Checks of the arguments that solvers share."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.runtime.fileformat import MAX_RANK
from pycsgan.runtime.sensor import sensing_matrix

MAX_COUNT = 1_000_000


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if not least <= int(value) <= MAX_COUNT:
        raise ValueError(f"{name} must be from {least} to {MAX_COUNT:,}; got {value}")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if isinstance(value, bool | str) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise ValueError(f"{name} must be finite and {'>=' if or_zero else '>'} 0; got {value}")
    return number


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}; got {value!r}")
    return value


def shape_of(name: str, value: Any) -> tuple[int, ...]:
    """A length, or a sequence of them, as a tuple."""
    sizes = tuple(value) if hasattr(value, "__len__") else (value,)
    if not 1 <= len(sizes) <= MAX_RANK:
        raise ValueError(f"{name} must have 1 to {MAX_RANK} axes; got {value}")
    return tuple(count(f"each axis of {name}", size) for size in sizes)


def sensor(A: Any, shape: Any, order: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """The matrix in canonical form, and the image's shape."""
    shape = shape_of("shape", shape)
    return sensing_matrix(A, shape, order), shape


def outer_loop(iterations: Any, step: Any, start: Any) -> dict[str, Any]:
    return {
        "iterations": count("iterations", iterations),
        "step": positive("step", step),
        "start": choice("start", start, ("zero", "adjoint")),
    }
