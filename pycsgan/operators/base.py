"""`Operator`: a sensor, with its adjoint and its least-squares step in closed form."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pycsgan.operators.maps import Diagonal, LinearMap, Step, as_floats, chain, entries, identity
from pycsgan.runtime.arrays import is_tensor
from pycsgan.runtime.sensor import as_images, check_built_for, check_formable
from pycsgan.runtime.shapes import frames_of_images, frames_of_readings

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Factors:
    """The thin SVD, A = left.T @ diag(values) @ right, with no zero among `values`."""

    left: LinearMap
    values: np.ndarray
    right: LinearMap


class Operator(LinearMap):
    """A sensor for images of `image_shape`, which acts as an (m, n) matrix on `image.reshape(-1)`.

    The functions of `pycsgan.operators` make them. Methods take one frame or many, and give NumPy
    for NumPy and a differentiable tensor for a tensor.
    """

    def __init__(
        self,
        image_shape: tuple[int, ...],
        forward: LinearMap,
        factor: Callable[[], Factors],
        description: dict[str, Any],
    ) -> None:
        super().__init__(*forward.shape)
        self.image_shape, self.forward, self._factor = image_shape, forward, factor
        self.selects = forward.selects
        self.description = description
        """Its kind, and the numbers and arrays that `storage` needs to make it again."""

    @classmethod
    def with_orthogonal_rows(
        cls, image_shape: tuple[int, ...], unit: LinearMap, norms: Any, description: dict[str, Any]
    ) -> "Operator":
        """The operator whose rows are the orthonormal ones of `unit`, times `norms`."""
        values = np.full(len(unit), norms, np.float64)
        factor = functools.partial(Factors, identity(len(unit)), values, unit)
        return cls(image_shape, chain(unit, Diagonal(values)), factor, description)

    def measure(self, images: Any) -> Any:
        """A x. Integer images are scaled by their dtype to [0, 1]."""
        return self._flat(images) @ self.T

    def adjoint(self, y: Any) -> Any:
        """Aᵀ y, as images."""
        return self._images(self._readings(y) @ self)

    def least_squares(self, y: Any, rho: float = 0.0, near: Any = None) -> Any:
        """The images z that minimise |y - A z|² + rho |z - near|². `near` is zero by default.

        With `rho` of 0 they are the best fits that lie nearest to `near`, so A⁺ y by default.
        """
        y, inverse = self._readings(y), self.inverse(rho)
        if near is None:
            return self._images(y @ inverse.T)
        near = self._flat(near)
        return self._images(near + (y - near @ self.T) @ inverse.T)

    def inverse(self, rho: float = 0.0) -> LinearMap:
        """The (n, m) map Aᵀ (A Aᵀ + rho I)⁻¹. At 0 it is the pseudo-inverse."""
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be finite and >= 0; got {rho}")
        left, values, right = vars(self.factors).values()
        return chain(left, Diagonal(values / (values**2 + rho)), right.T)

    @functools.cached_property
    def factors(self) -> Factors:
        return self._factor()

    @property
    def scale(self) -> float:
        """A typical non-zero eigenvalue of A Aᵀ.

        It is the median, since with 0/1 patterns the total brightness holds most of the power.
        """
        return float(np.median(self.factors.values) ** 2)

    def reshaped(self, image_shape: tuple[int, ...]) -> "Operator":
        """The same operator for images that have more or fewer axes of length 1."""
        check_built_for(self.image_shape, image_shape, "C")
        if image_shape == self.image_shape:
            return self
        factor = functools.partial(self._scaled_factors, 1)
        return Operator(image_shape, self.forward, factor, self.description)

    def toarray(self) -> np.ndarray:
        """The (m, n) float64 matrix."""
        if (weight := entries(self.forward)) is not None:
            return weight.copy()
        check_formable(self.shape)
        matrix = np.empty(self.shape)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = matrix[start : start + _ROWS_AT_ONCE]
            rows[:] = np.eye(len(rows), len(self), start) @ self
        return matrix

    def apply(self, rows: Any) -> Any:
        return self.forward.apply(rows)

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        return self.forward.lower(step, src, **epilogue)

    def __mul__(self, gain: float) -> "Operator":
        if not isinstance(gain, numbers.Real):
            return NotImplemented
        if not 0 < gain < math.inf:
            raise ValueError(f"an operator's gain must be finite and > 0; got {gain}")
        forward = chain(self.forward, Diagonal(np.full(len(self), gain)))
        description = {**self.description, "gain": self.description.get("gain", 1) * float(gain)}
        factor = functools.partial(self._scaled_factors, gain)
        return Operator(self.image_shape, forward, factor, description)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        kind = self.description["kind"]
        return f"<{kind} operator: {len(self)} readings of shape {self.image_shape}>"

    def _transposed(self) -> LinearMap:
        # A new object, so that the map which `forward.T` caches keeps its own transpose.
        return self.forward._transposed()

    def _scaled_factors(self, gain: float) -> Factors:
        return replace(self.factors, values=gain * self.factors.values)

    def _flat(self, images: Any) -> Any:
        if not is_tensor(images):
            single = getattr(images, "dtype", None) == np.float32
            images = as_images(images, np.float32 if single else np.float64)
        elif not images.is_floating_point():
            images = images.float().new_tensor(as_images(images))
        frames = frames_of_images(tuple(images.shape), self.image_shape)
        return images.reshape(*frames, self.shape[1])

    def _readings(self, y: Any) -> Any:
        y = as_floats(y, "y")
        return y.reshape(*frames_of_readings(tuple(y.shape), len(self)), len(self))

    def _images(self, flat: Any) -> Any:
        return flat.reshape(*flat.shape[:-1], *self.image_shape)
