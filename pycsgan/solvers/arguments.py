"""Checks of the arguments that solvers share."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycsgan.operators.grid import checked_shape, whole
from pycsgan.operators.storage import Sensor, as_sensor

MAX_COUNT = 1_000_000
_POWER_STEPS = 8
# All the data steps together close at most step * iterations * |A|^2 of the misfit.
_LEAST_PROGRESS = 0.01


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


def largest_gain(matrix: Sensor) -> float:
    """The greatest |A x|^2 / |x|^2, estimated from below by power iteration."""
    y = np.random.default_rng(0).standard_normal(len(matrix))
    for _ in range(_POWER_STEPS):
        y = matrix @ (y / np.linalg.norm(y) @ matrix)
    return float(np.linalg.norm(y))


def outer_loop(matrix: Sensor, iterations: Any, step: Any, start: Any) -> dict[str, Any]:
    """The checked settings. Frames show a step that is too long, but not one that is too short."""
    iterations, step = count("iterations", iterations), positive("step", step)
    start, gain = choice("start", start, ("zero", "adjoint")), largest_gain(matrix)
    if step * iterations * gain < _LEAST_PROGRESS:
        warnings.warn(
            f"with step={step:g} the data steps hardly move the image, since the largest "
            f"eigenvalue of AᵀA is {gain:.2g}; use a step of at least {1 / gain:.2g}",
            stacklevel=3,
        )
    return {"iterations": iterations, "step": step, "start": start}
