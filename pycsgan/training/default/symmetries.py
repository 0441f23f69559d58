"""Mirror images as further training data, where they are as likely as the originals."""

from collections.abc import Callable

import torch
from torch import Tensor

from pycsgan.operators.grid import Grid

Symmetry = Callable[[Tensor], Tensor]
"""Acts on images of shape (B, leading channels, height, width, trailing channels)."""

_MOST_EXTRA_ERROR = 1.08


def find_symmetries(images: Tensor, error: Callable[[Tensor], float]) -> list[Symmetry]:
    """Those that leave a model's `error` on held-out `images` as it was.

    So faces are mirrored left to right, photographs every way, and writing not at all. Signals are
    left alone: their first two moments say nothing about the direction of time.
    """
    grid = Grid.of(tuple(images.shape[1:]))
    candidates: list[Symmetry] = [lambda x: x.flip(3), lambda x: x.flip(2)]
    if grid.height == grid.width:
        candidates.append(lambda x: x.transpose(2, 3))
    if grid.height == 1:
        return []
    limit, planes = _MOST_EXTRA_ERROR * error(images), images.reshape(-1, *grid.axes)
    return [turn for turn in candidates if error(turn(planes).reshape(images.shape)) <= limit]


def augment(images: Tensor, symmetries: list[Symmetry], rand: Callable[..., Tensor]) -> Tensor:
    """Apply each symmetry to a random half of the images."""
    planes = images.reshape(-1, *Grid.of(tuple(images.shape[1:])).axes)
    for turn in symmetries:
        planes = torch.where(rand(1, 1, 1, 1) < 0.5, turn(planes), planes)
    return planes.reshape(images.shape)
