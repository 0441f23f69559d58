"""Checks of the arguments that solvers share."""

import math
from collections.abc import Sequence
from typing import Any

from pycsgan.operators.grid import checked_shape, whole
from pycsgan.operators.storage import Sensor, as_sensor

MAX_COUNT = 1_000_000


def count(name: str, value: Any, least: int = 1) -> int:
    return whole(name, value, least, MAX_COUNT)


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


def sensor(A: Any, shape: Any, order: str) -> tuple[Sensor, tuple[int, ...]]:
    """The matrix in canonical form, and the image's shape."""
    shape = checked_shape(shape)
    return as_sensor(A, shape, order), shape


def outer_loop(iterations: Any, step: Any, start: Any) -> dict[str, Any]:
    return {
        "iterations": count("iterations", iterations),
        "step": positive("step", step),
        "start": choice("start", start, ("zero", "adjoint")),
    }
