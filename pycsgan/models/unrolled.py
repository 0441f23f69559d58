"""The networks of the default recipe: a pseudo-inverse G⁺ and a generator G, both given y.

The latent has spatial extent. It holds the estimate itself, its features at each scale and a short
code for the whole image, so G adds to the estimate and need not redraw it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from pycsgan.operators.grid import Grid

_CODE = 128
_WIDTHS = (16, 32, 64)  # Channels at each halving, the last repeating: whole SIMD vectors.
_COARSEST_CELLS = 64  # Halving stops here, which bounds the dense layers for any image size.
_SAMPLED_READINGS = 256  # The estimate holds the rest, and dense layers on them would be huge.
_SLOPE = 0.1

Latent = tuple[list[Tensor], Tensor]
"""The feature maps from fine to coarse, and the code."""


@dataclass(frozen=True)
class Layout:
    """How images of a user's shape are seen as (channels, height, width)."""

    shape: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        """Whether the last axis is short enough, and the shortest, to be taken for colour."""
        return Grid.of(self.shape).trailing > 1

    @property
    def planes(self) -> tuple[int, int, int]:
        """Channels, height and width. A signal is one row; further axes count as channels."""
        grid = Grid.of(self.shape)
        return grid.channels, grid.height, grid.width

    def to_planes(self, images: Tensor) -> Tensor:
        """Turn a batch of images, flat or not, into (B, channels, height, width)."""
        channels, height, width = self.planes
        if self.channels_last:
            return images.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        return images.reshape(-1, channels, height, width)

    def from_planes(self, planes: Tensor) -> Tensor:
        """Undo `to_planes`, giving (B, *shape)."""
        images = planes.permute(0, 2, 3, 1) if self.channels_last else planes
        return images.reshape(-1, *self.shape)


@dataclass(frozen=True)
class _Halving:
    """One step down the scales, which a transposed convolution undoes exactly."""

    fine: tuple[int, int, int]
    coarse: tuple[int, int, int]

    @property
    def window(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
        """Kernel, stride and padding: 4 taps on an even axis, 3 on an odd one."""
        rows, columns = ((1, 1, 0) if s == 1 else (4 - s % 2, 2, 1) for s in self.fine[1:])
        return (rows[0], columns[0]), (rows[1], columns[1]), (rows[2], columns[2])


def _halvings(planes: tuple[int, int, int]) -> list[_Halving]:
    halvings: list[_Halving] = []
    while not halvings or planes[1] * planes[2] > _COARSEST_CELLS:
        width = _WIDTHS[min(len(halvings), len(_WIDTHS) - 1)]
        halvings.append(_Halving(planes, (width, (planes[1] + 1) // 2, (planes[2] + 1) // 2)))
        planes = halvings[-1].coarse
    return halvings


class PseudoInverse(nn.Module):
    """G⁺: from a standardised estimate and standardised readings to the latent."""

    def __init__(self, planes: tuple[int, int, int], readings: int) -> None:
        super().__init__()
        halvings = _halvings(planes)
        self.down = nn.ModuleList(nn.Conv2d(h.fine[0], h.coarse[0], *h.window) for h in halvings)
        self.summarise = nn.Linear(math.prod(halvings[-1].coarse), _CODE)
        self.condition = nn.Linear(readings, _CODE, bias=False)

    def forward(self, x: Tensor, readings: Tensor) -> Latent:
        features = []
        for layer in self.down:
            x = leaky_relu(layer(x), _SLOPE)
            features.append(x)
        code = self.summarise(x.permute(0, 2, 3, 1).flatten(1)) + self.condition(readings)
        return features, leaky_relu(code, _SLOPE)


class Generator(nn.Module):
    """G: from the latent and standardised readings to a correction, which starts as zero."""

    def __init__(self, planes: tuple[int, int, int], readings: int) -> None:
        super().__init__()
        halvings = _halvings(planes)
        self.coarsest = halvings[-1].coarse
        self.mix = nn.Linear(_CODE, _CODE)
        self.condition = nn.Linear(readings, _CODE, bias=False)
        self.spread = nn.Linear(_CODE, math.prod(self.coarsest))
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(h.coarse[0], h.fine[0], *h.window) for h in reversed(halvings)
        )
        for parameter in self.up[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, latent: Latent, readings: Tensor) -> Tensor:
        features, code = latent
        channels, height, width = self.coarsest
        code = leaky_relu(self.mix(code) + self.condition(readings), _SLOPE)
        x = self.spread(code).reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        for layer, feature in zip(self.up, reversed(features), strict=True):
            x = layer(leaky_relu(x + feature, _SLOPE))
        return x


class Projector(nn.Module):
    """G(G⁺(w, y), y), in the user's units and layout.

    Pixels are standardised by `centre` and `deviation`, readings by the affine `standardiser`. If
    its weight is just a gain for each reading, the networks are given an even sample of them.
    Results are clamped to `bounds`, either of which may be None.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        standardiser: tuple[Tensor, Tensor],
        centre: float,
        deviation: float,
        bounds: tuple[float | None, float | None],
    ) -> None:
        super().__init__()
        self.layout = Layout(tuple(shape))
        self.centre, self.deviation, self.bounds = centre, deviation, bounds
        sampled = standardiser[0].ndim == 1
        self.stride = math.ceil(len(standardiser[1]) / _SAMPLED_READINGS) if sampled else 1
        for name, value in zip(("weight", "bias"), standardiser, strict=True):
            self.register_buffer(name, value[:: self.stride].float(), persistent=False)
        self.inverse = PseudoInverse(self.layout.planes, len(self.bias))
        self.generator = Generator(self.layout.planes, len(self.bias))

    def forward(self, w: Tensor, y: Tensor) -> Tensor:
        return self.project(w, self.standardise(y))

    def standardise(self, y: Tensor) -> Tensor:
        """Whiten the readings. This cancels large terms, so it needs full precision."""
        if self.weight.ndim == 1:
            return y[:, :: self.stride] * self.weight + self.bias
        return torch.nn.functional.linear(y, self.weight, self.bias)

    def project(self, w: Tensor, readings: Tensor) -> Tensor:
        """Project `w`, given standardised readings. The networks may run in reduced precision."""
        x = self.layout.to_planes((w - self.centre) * (1 / self.deviation))
        correction = self.generator(self.inverse(x, readings), readings)
        return self.clamp(w + self.layout.from_planes(correction * self.deviation))

    def clamp(self, images: Tensor) -> Tensor:
        """Keep pixels within the bounds, if there are any."""
        return images if self.bounds == (None, None) else images.clamp(*self.bounds)
