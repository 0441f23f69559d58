"""The user's example images: checked, split, and taken a part at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycsgan.runtime.sensor import as_images

_FEWEST_IMAGES = 4
_PIXELS_AT_ONCE = 2**21  # Bounds the float64 temporaries.


@dataclass(frozen=True)
class Examples:
    """Images of one shape."""

    training: Tensor
    held_out: Tensor


def checked_images(images: Any) -> np.ndarray:
    examples = as_images(images)
    if examples.ndim < 2 or len(examples) < _FEWEST_IMAGES or examples.size == 0:
        raise ValueError(
            f"images must have shape (N, *image) with N at least {_FEWEST_IMAGES}; "
            f"got {examples.shape}"
        )
    finite = np.isfinite(examples).all(axis=tuple(range(1, examples.ndim)))
    if not finite.all():
        raise ValueError(f"images must be finite; image {finite.argmin()} holds NaN or infinity")
    return examples


def split(images: np.ndarray, seed: int, most_held_out: int | None = None) -> Examples:
    """Shuffle a copy, and hold out N^0.6 images: 6 of 20, 63 of 1,000 and 736 of 60,000."""
    order = np.random.default_rng(seed).permutation(len(images))
    shuffled = torch.from_numpy(np.ascontiguousarray(images[order]))
    count = min(round(len(images) ** 0.6), most_held_out or len(images))
    return Examples(shuffled[count:], shuffled[:count])


def in_parts(images: Tensor) -> Sequence[Tensor]:
    """Split images into batches that are small enough to widen to float64."""
    return images.split(max(1, _PIXELS_AT_ONCE // images[0].numel()))


def mean_image(parts: Sequence[Tensor]) -> Tensor:
    """Average the batches from `in_parts`, in float64."""
    return torch.stack([part.double().sum(0) for part in parts]).sum(0) / sum(map(len, parts))
