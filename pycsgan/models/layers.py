"""Pieces that the paper's networks share."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]
"""(channels, height, width). A 1-D signal is (channels, 1, length)."""

PixelRange = tuple[float, float]
"""The darkest and the brightest pixel value. Networks work on [-1, 1] inside."""

SIGNED: PixelRange = (-1.0, 1.0)
UNIT: PixelRange = (0.0, 1.0)
LEAK = 0.2
_SMALLEST_GRID = 4


class Rescale(nn.Module):
    """Map one range of values linearly onto another."""

    def __init__(self, source: PixelRange, target: PixelRange) -> None:
        super().__init__()
        for low, high in (source, target):
            if not low < high:
                raise ValueError(f"pixels must be (low, high) with low < high, got {(low, high)}")
        self.gain = (target[1] - target[0]) / (source[1] - source[0])
        self.offset = target[0] - self.gain * source[0]

    def forward(self, x: Tensor) -> Tensor:
        return x if (self.gain, self.offset) == (1, 0) else x * self.gain + self.offset


class Condition(nn.Module):
    """Centre and scale measurements, so that training does not depend on the sensor's units."""

    mean: Tensor
    gain: Tensor

    def __init__(self, measurements: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(measurements))
        self.register_buffer("gain", torch.ones(measurements))

    def forward(self, y: Tensor) -> Tensor:
        return (y - self.mean) * self.gain


def calibrate_conditions(module: nn.Module, y: Tensor) -> None:
    """Fit every `Condition` inside `module` to example measurements (N, m).

    All readings share one gain: a gain for each would blow up a reading that hardly varies.
    """
    y = y.double()
    spread = float((y - y.mean(0)).square().mean().sqrt())
    for part in module.modules():
        if isinstance(part, Condition):
            part.mean.copy_(y.mean(0))
            part.gain.fill_(1 / spread if spread > 0 else 1)


@dataclass(frozen=True)
class Stage:
    """A convolution that halves a grid, rounding up. Its transpose restores the grid exactly."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]


def plan_stages(shape: Shape) -> tuple[list[Stage], tuple[int, int]]:
    """Return the stages that take an image down to at most 4x4, and that last grid.

    28 goes 14, 7, 4 and 64 goes 32, 16, 8, 4. A side that is small enough keeps its size.
    """
    if len(shape) != 3 or min(shape) < 1:
        raise ValueError(f"shape must be a positive (channels, height, width), got {shape}")
    stages: list[Stage] = []
    grid = shape[1], shape[2]
    while not stages or max(grid) > _SMALLEST_GRID:
        kernel, stride, padding, grid = zip(*map(_halve, grid), strict=True)
        stages.append(Stage(kernel, stride, padding))
    return stages, grid


def _halve(side: int) -> tuple[int, int, int, int]:
    """Return kernel, stride, padding and the resulting side."""
    if side == 1:
        return 1, 1, 0, 1
    if side <= _SMALLEST_GRID:
        return 3, 1, 1, side
    return 4 - side % 2, 2, 1, (side + 1) // 2


def stage_channels(width: int, stages: int) -> list[int]:
    """Channels after each stage: doubling from `width`, up to eight times it, as in DCGAN."""
    return [width * 2 ** min(stage, 3) for stage in range(stages)]
