"""Each of our operators beside the form in which a torch user would write its data step.

No structured operator is made dense, and whatever depends only on the readings is computed once.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pycsgan import operators
from pycsgan.operators import Operator

SAMPLING_RATIO = 0.05
_BLOCK, _FACTOR, _RADIX = 16, 4, 16

Shape = tuple[int, int, int]
DataSteps = tuple[Tensor, Callable[[Tensor], Tensor]]


class Sensor(nn.Module):
    """From readings y, the data step `x + step * A'(y - Ax)` at x = 0, and as a function of flat x.

    At this `step` it all but removes the misfit.
    """

    def __init__(self, operator: Operator, step: float, **constants: np.ndarray) -> None:
        super().__init__()
        self.operator, self.step, self.shape = operator, step, operator.image_shape
        for name, array in constants.items():
            dtype = torch.int64 if array.dtype.kind == "i" else torch.float32
            self.register_buffer(name, torch.tensor(array, dtype=dtype))


def gradient_step(x: Tensor, y: Tensor, A: Tensor, step: float) -> Tensor:
    """The fewest calls in which torch does it."""
    return torch.addmm(x, torch.addmm(y, x, A.T, alpha=-1), A, alpha=step)


class Dense(Sensor):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator, len(operator) / operator.shape[1], matrix=operator.toarray())

    def forward(self, y: Tensor) -> DataSteps:
        return (self.step * y) @ self.matrix, lambda x: gradient_step(x, y, self.matrix, self.step)


def _places(kept: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """`y[:, reading] * seen` puts readings in their places, as a gather, which every peer has."""
    reading, seen = np.zeros(size, np.int64), np.zeros(size)
    reading[kept], seen[kept] = np.arange(len(kept)), 1
    return {"reading": reading, "seen": seen}


class Mask(Sensor):
    def __init__(self, operator: Operator) -> None:
        places = _places(operator.description["kept"], operator.shape[1])
        super().__init__(operator, 1.0, hidden=1 - places["seen"], **places)

    def forward(self, y: Tensor) -> DataSteps:
        known = y.index_select(1, self.reading) * self.seen
        return known, lambda x: torch.addcmul(known, x, self.hidden)


class Downsample(Sensor):
    def __init__(self, shape: Shape) -> None:
        super().__init__(operators.downsample(shape, _FACTOR), _FACTOR**2)

    def forward(self, y: Tensor) -> DataSteps:
        channels, height, width = self.shape
        small = y.view(-1, channels, height // _FACTOR, width // _FACTOR)

        def enlarged(misfit: Tensor) -> Tensor:
            return F.interpolate(misfit, scale_factor=_FACTOR).flatten(1)

        return enlarged(
            small
        ), lambda x: x + enlarged(small - F.avg_pool2d(x.view(-1, *self.shape), _FACTOR))


class Hadamard(Sensor):
    """A fast transform, as a small product along each digit of the pixel's index."""

    def __init__(self, shape: Shape) -> None:
        self.pixels = pixels = shape[1] * shape[2]
        operator = operators.hadamard(shape, round(SAMPLING_RATIO * pixels), ordering="zig-zag")
        kept = (pixels * np.arange(shape[0])[:, None] + operator.description["rows"]).ravel()
        butterfly = np.ones((1, 1))
        while len(butterfly) < _RADIX:
            butterfly = np.kron(butterfly, [[1, 1], [1, -1]])
        places = _places(kept, operator.shape[1])
        places["seen"] /= pixels
        super().__init__(operator, 1 / pixels, butterfly=butterfly, **places)

    def forward(self, y: Tensor) -> DataSteps:
        known = y.index_select(1, self.reading) * self.seen
        return self._transform(
            known
        ), lambda x: x + self._transform(known - self._transform(x) * self.seen)

    def _transform(self, x: Tensor) -> Tensor:
        x, done = x.reshape(-1, _RADIX) @ self.butterfly, _RADIX
        while done < self.pixels:
            radix = min(_RADIX, self.pixels // done)
            x = self.butterfly[:radix, :radix] @ x.view(-1, radix, done)
            done *= radix
        return x.view(-1, self.shape[0] * self.pixels)


class Blockwise(Sensor):
    def __init__(self, shape: Shape) -> None:
        matrix = _gaussian((1, _BLOCK, _BLOCK)).toarray()
        operator = operators.blockwise(matrix, shape, _BLOCK)
        super().__init__(operator, len(matrix) / _BLOCK**2, matrix=matrix)

    def forward(self, y: Tensor) -> DataSteps:
        y, across = y.view(-1, self.matrix.shape[0]), self.shape[2] // _BLOCK

        def blocks(x: Tensor) -> Tensor:
            return x.reshape(-1, _BLOCK, across, _BLOCK).transpose(1, 2).reshape(-1, _BLOCK**2)

        def images(rows: Tensor) -> Tensor:
            strips = rows.view(-1, across, _BLOCK, _BLOCK).transpose(1, 2)
            return strips.reshape(-1, math.prod(self.shape))

        return images((self.step * y) @ self.matrix), lambda x: images(
            gradient_step(blocks(x), y, self.matrix, self.step)
        )


def _gaussian(shape: Shape) -> Operator:
    return operators.gaussian(round(SAMPLING_RATIO * math.prod(shape)), shape)


def _signs(shape: Shape) -> Operator:
    """Patterns of two levels, a tenth as many as the pixels."""
    m = math.prod(shape) // 10
    return operators.dense(np.random.default_rng(0).choice([-1, 1], (m, *shape)) / m**0.5, shape)


def _checkerboard(shape: Shape) -> Operator:
    return operators.mask(np.indices(shape[1:]).sum(0) % 2, shape)


SENSORS: dict[str, Callable[[Shape], Sensor]] = {
    "gaussian": lambda shape: Dense(_gaussian(shape)),
    "dense": lambda shape: Dense(_signs(shape)),
    "mask": lambda shape: Mask(_checkerboard(shape)),
    "pixel_mask": lambda shape: Mask(operators.pixel_mask(shape, 0.8)),
    "block_mask": lambda shape: Mask(operators.block_mask(shape, shape[1] // 3)),
    "scattered_mask": lambda shape: Mask(operators.scattered_mask(shape)),
    "downsample": Downsample,
    "hadamard": Hadamard,
    "blockwise": Blockwise,
}
"""By their names in `pycsgan.operators`. The last three need sides that are multiples of 16."""
