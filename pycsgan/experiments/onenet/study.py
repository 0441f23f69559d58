"""The two presets, and the problems that every method is scored on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from pycsgan import operators
from pycsgan.models.layers import Shape
from pycsgan.operators import Operator

HOLE_SHARE = 0.3
"""The side of the central hole, as a share of the image's."""
DROPPED_SHARE = 0.5
PIXEL_NOISE = 0.1

_REDRAWN_PERCENTS = 1, 5, 10, 20
_RHO_BY_NOISE = {0.1: 0.3, 0.2: 0.5, 0.3: 0.7, 0.4: 1.0, 0.5: 1.1}


@dataclass(frozen=True, kw_only=True)
class Study:
    """How long to train and how much to score."""

    preset: str
    """One of `fit_projector`'s."""
    projector_steps: int
    special_steps: int
    linear_start: bool
    """Whether the special network for compressive sensing starts from the linear estimate. From
    the paper's Aᵀy, a small network could do no more than smooth heavy noise."""
    most_iterations: int
    most_wavelet_iterations: int
    validation_images: int
    test_images: int


STUDIES = {
    "quick": Study(
        preset="default",
        projector_steps=12_000,
        special_steps=1500,
        linear_start=True,
        most_iterations=60,
        most_wavelet_iterations=300,
        validation_images=16,
        test_images=128,
    ),
    "paper": Study(
        preset="paper",
        projector_steps=10_000,
        special_steps=10_000,
        linear_start=False,
        most_iterations=300,
        most_wavelet_iterations=1000,
        validation_images=32,
        test_images=512,
    ),
}


class Special(StrEnum):
    """The specially trained networks. As in the paper, two of them also get a task they lack."""

    SENSING = "compressive sensing"
    PIXELS = "pixelwise"
    BLOCK = "blockwise"
    ENLARGING = "2x"


@dataclass(frozen=True)
class Problem:
    """An operator and a noise level, with the published settings for them."""

    name: str
    operator: Operator
    special: Special
    noise: float = 0.0
    rho: float = 0.3
    wavelet_rho: float = 0.3
    wavelet_weight: float = 0.05

    def readings(self, images: np.ndarray, *key: int) -> np.ndarray:
        """Noisy float32 readings, fixed by `key`."""
        clean = self.operator.measure(images)
        noise = np.random.default_rng(key).standard_normal(clean.shape, np.float32)
        return clean + self.noise * noise


def six_tasks(shape: Shape, seed: int) -> list[Problem]:
    """The columns of the paper's table, starting with compressive sensing."""
    side = min(shape[1:])
    sensing = operators.gaussian(round(math.prod(shape) / 10), shape, seed=seed)
    pixels = operators.pixel_mask(shape, DROPPED_SHARE, seed=seed)
    block = operators.block_mask(shape, int(HOLE_SHARE * side))
    scattered = operators.scattered_mask(shape, 10, round(side / 10), seed=seed)

    def enlarging(factor: int) -> Problem:
        # The authors' transpose repeats pixels, which is factor² times the true adjoint.
        unit, operator = factor**-2, operators.downsample(shape, factor)
        return Problem(f"{factor}x", operator, Special.ENLARGING, 0, unit, 0.3 * unit, 0.05 * unit)

    return [
        Problem("Compressive sensing", sensing, Special.SENSING),
        Problem("Pixelwise", pixels, Special.PIXELS, PIXEL_NOISE),
        Problem("Blockwise", block, Special.BLOCK),
        Problem("Scattered", scattered, Special.BLOCK, wavelet_weight=0.03),
        enlarging(2),
        enlarging(4),
    ]


def redrawn(sensing: Problem, seed: int) -> Iterator[Problem]:
    """Ever more of the matrix's entries drawn again. Each matrix keeps the changes of the last."""
    matrix, random = sensing.operator.toarray(), np.random.default_rng((seed, 1))
    order = random.permutation(matrix.size)
    done = 0
    for percent in _REDRAWN_PERCENTS:
        chosen = order[done : round(matrix.size * percent / 100)]
        matrix.flat[chosen] = random.normal(0, len(matrix) ** -0.5, len(chosen))
        done += len(chosen)
        operator = operators.dense(matrix, sensing.operator.image_shape)
        yield replace(sensing, name=f"{percent}% redrawn", operator=operator)


def noisier(sensing: Problem) -> list[Problem]:
    """The first matrix, with ever more noise on the readings."""
    return [
        replace(sensing, name=f"Noise {noise}", noise=noise, rho=rho)
        for noise, rho in _RHO_BY_NOISE.items()
    ]
