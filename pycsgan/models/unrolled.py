"""The networks of the default recipe. Each iteration has a projector G(G⁺(·)) of its own.

G⁺ adds what the last data step found to a latent that passes from one iteration to the next, and G
turns the latent into a correction, so it need not redraw the image. The latent is a feature map
with a cell for each patch, and may also have a code for the whole image. Then a first, *global*
iteration uses the code alone, and the later, *local* ones spread it over the feature map.
All values here are standardised.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from pycsgan.operators.grid import Grid

SLOPE = 0.1
_MOST_PATCHED_CHANNELS = 8
_SPREAD_CHANNELS = 4
_TAPS = 9  # 3x3 on an image, and in a row on a signal.


@dataclass(frozen=True)
class Architecture:
    """The sizes of a default decoder's networks."""

    code: int
    """The code's length, or zero for none."""
    local_iterations: int
    width: int
    """The feature map's channels."""
    blocks: int
    """Residual pairs of convolutions in each local iteration."""

    @property
    def iterations(self) -> int:
        return (self.code > 0) + self.local_iterations

    @property
    def cell_cost(self) -> int:
        """The multiplications for one cell of the feature map, over all iterations."""
        return self.local_iterations * self.blocks * 2 * _TAPS * self.width**2


def patch_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The rows and columns of patches in an image, and the values in one."""
    grid = Grid.of(shape)
    down, across = _patch_sides(grid)
    return -(-grid.height // down), -(-grid.width // across), down * across * grid.channels


def _patch_sides(grid: Grid) -> tuple[int, int]:
    if grid.channels > _MOST_PATCHED_CHANNELS:
        return 1, 1
    return (1, 4) if grid.height == 1 else (2, 2)


class Patches(nn.Module):
    """Cuts flat images into patches, and joins them. Edges are repeated to fill the last ones."""

    cutting: Tensor
    joining: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        grid = Grid.of(shape)
        self.kernel = (1, _TAPS) if grid.height == 1 else (3, 3)
        self.shape, (down, across) = patch_shape(shape), _patch_sides(grid)
        pixels = grid.positions().transpose(1, 2, 0, 3).reshape(grid.height, grid.width, -1)
        filled = np.pad(
            pixels, [(0, -grid.height % down), (0, -grid.width % across), (0, 0)], "edge"
        )
        cutting = filled.reshape(self.shape[0], down, self.shape[1], -1).swapaxes(1, 2).ravel()
        # A pixel's own place comes before its repeats.
        joining = np.unique(cutting, return_index=True)[1]
        self.register_buffer("cutting", torch.tensor(cutting), persistent=False)
        self.register_buffer("joining", torch.tensor(joining), persistent=False)

    def cut(self, images: Tensor) -> Tensor:
        """From (B, n) to (B, rows, columns, values)."""
        return images.index_select(1, self.cutting).view(-1, *self.shape)

    def join(self, patches: Tensor) -> Tensor:
        return patches.flatten(1).index_select(1, self.joining)


class CodeInverse(nn.Module):
    """G⁺ for the code, from the whitened readings that the estimate leaves unexplained."""

    def __init__(self, readings: int, code: int) -> None:
        super().__init__()
        self.read = nn.Linear(readings, code)
        self.first, self.second = nn.Linear(code, code), nn.Linear(code, code)

    def forward(self, code: Tensor | None, misfit: Tensor) -> Tensor:
        latent: Tensor = self.read(misfit) if code is None else code + self.read(misfit)
        latent = latent + self.second(self.first(latent).relu())
        return latent


class LocalProjector(nn.Module):
    """G⁺ and G for the feature map, which is (B, rows, columns, channels)."""

    def __init__(self, patches: Patches, width: int, blocks: int, coded: bool) -> None:
        super().__init__()
        values = patches.shape[2]
        padding = patches.kernel[0] // 2, patches.kernel[1] // 2
        self.read = nn.Linear(2 * values + coded * _SPREAD_CHANNELS, width)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, patches.kernel, padding=padding) for _ in range(2 * blocks)
        )
        self.generator = _silent(nn.Linear(width, values))

    @property
    def pairs(self) -> list[tuple[nn.Conv2d, nn.Conv2d]]:
        layers = cast(list[nn.Conv2d], list(self.convolutions))
        return list(zip(layers[::2], layers[1::2], strict=True))

    def inverse(self, features: Tensor | None, seen: list[Tensor]) -> Tensor:
        """`seen` is the estimate, the last data step's change to it, and any code, as patches."""
        x: Tensor = self.read(torch.cat(seen, -1))
        x = (x if features is None else x + features).permute(0, 3, 1, 2)
        for first, second in self.pairs:
            x = x + second(leaky_relu(first(x), SLOPE))
        return x.permute(0, 2, 3, 1)


class Networks(nn.Module):
    """Every iteration's networks. Unless `positional`, the weights suit images of any size."""

    code_inverses: Sequence[CodeInverse]
    """One for each iteration but the first local one, which takes the global one's code."""
    local_projectors: Sequence[LocalProjector]

    def __init__(
        self, architecture: Architecture, shape: tuple[int, ...], readings: int, positional: bool
    ) -> None:
        super().__init__()
        self.architecture, self.patches = architecture, Patches(shape)
        code, width = architecture.code, architecture.width
        pixels, cells = math.prod(shape), math.prod(self.patches.shape[:2])
        self.code_inverses = nn.ModuleList(  # type: ignore[assignment]
            CodeInverse(readings, code) for _ in range(architecture.local_iterations if code else 0)
        )
        if code:
            self.global_generator = _silent(nn.Linear(code, pixels))
            self.summarise = nn.Linear(pixels, code, bias=False)
            self.spread = nn.Linear(code, cells * _SPREAD_CHANNELS)
        self.local_projectors = nn.ModuleList(  # type: ignore[assignment]
            LocalProjector(self.patches, width, architecture.blocks, code > 0)
            for _ in range(architecture.local_iterations)
        )
        # The first feature map, from which convolutions can tell where in the image they are.
        self.places = nn.Parameter(torch.zeros(cells * width)) if positional else None
        self.to(memory_format=torch.channels_last)


def _silent(layer: nn.Linear) -> nn.Linear:
    """Training then starts from the linear estimate."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
