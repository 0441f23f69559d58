"""What the paper's recipes learn from."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pycsgan.models.layers import PixelRange, Shape, calibrate_conditions
from pycsgan.training.recipe import Batch

_EXAMPLES = 4096  # Enough to estimate the measurements' mean to 2% of their spread.


@dataclass(frozen=True)
class Task:
    """Training images (N, C, H, W), their range, and for conditional models the matrix.

    Images are float32 within `pixels`, or uint8 with 0 and 255 standing for its ends, which keeps
    a large set at a quarter of the size. The matrix is (m, C * H * W), for pixels in that order.
    """

    images: Tensor
    pixels: PixelRange
    matrix: Tensor | None = None

    def __post_init__(self) -> None:
        if self.images.ndim != 4 or self.images.dtype not in (torch.float32, torch.uint8):
            raise ValueError(
                "images must be (N, C, H, W) of float32 or uint8, "
                f"not {tuple(self.images.shape)} of {self.images.dtype}"
            )
        pixels = math.prod(self.shape)
        if self.matrix is not None and self.matrix.shape[1:] != (pixels,):
            raise ValueError(f"matrix must be (m, {pixels}), not {tuple(self.matrix.shape)}")

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.images.shape
        return channels, height, width

    @property
    def measurements(self) -> int:
        if self.matrix is None:
            raise ValueError("a conditional model needs the task's matrix")
        return len(self.matrix)

    def floats(self, images: Tensor) -> Tensor:
        """Return some of `self.images` as float32 within `pixels`."""
        low, high = self.pixels
        return images * ((high - low) / 255) + low if images.dtype == torch.uint8 else images

    def examples(self, count: int) -> Tensor:
        """Return up to `count` images as floats, from all over a set that may be sorted."""
        return self.floats(self.images[:: max(1, len(self.images) // count)][:count])

    def calibrate(self, network: nn.Module) -> None:
        """Fit the network's scaling of its condition, if it has one, to this task."""
        if self.matrix is not None:
            calibrate_conditions(
                network, self.examples(_EXAMPLES).flatten(1) @ self.matrix.float().T
            )


class Sensor(nn.Module):
    """Makes a network's condition: `(y,)`, or `()` if there is no matrix."""

    matrix: Tensor | None

    def __init__(self, matrix: Tensor | None, snr_db: tuple[float, float] | None) -> None:
        super().__init__()
        self.register_buffer("matrix", None if matrix is None else matrix.float(), persistent=False)
        self.snr_db = snr_db

    def forward(self, images: Tensor, batch: Batch | None = None) -> tuple[Tensor, ...]:
        """Measure `images`. Noise is drawn from `batch`, and left out without one."""
        if self.matrix is None:
            return ()
        y = images.flatten(1) @ self.matrix.T
        if self.snr_db is not None and batch is not None:
            low, high = self.snr_db
            snr_db = low + (high - low) * batch.rand(1)
            deviation = y.square().mean(1, keepdim=True).sqrt() * 10 ** (-snr_db / 20)
            y = y + deviation * batch.randn(y.shape[1])
        return (y,)
