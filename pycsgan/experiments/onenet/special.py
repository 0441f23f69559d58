"""What each specially trained network is given, in training and at test time."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from pycsgan.experiments.onenet.study import (
    DROPPED_SHARE,
    HOLE_SHARE,
    PIXEL_NOISE,
    Problem,
    Special,
)
from pycsgan.training.onenet import Specialty
from pycsgan.training.onenet.perturbation import spans
from pycsgan.training.recipe import Batch


class SensingStart(nn.Module):
    """The fixed linear map from compressive readings to the network's input, for one matrix."""

    matrix: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, matrix: Tensor, mean: Tensor, gain: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.register_buffer("gain", gain)
        self.register_buffer("offset", mean - matrix @ mean @ gain)

    def forward(self, y: Tensor) -> Tensor:
        return y @ self.gain + self.offset

    def spoil(self, batch: Batch) -> Tensor:
        images = batch.images
        return self.to(images.device)(images.flatten(1) @ self.matrix.T).view(images.shape)


def specialty(special: Special, start: Callable[[], SensingStart]) -> Specialty:
    """The task that the network is trained on."""
    if special == Special.SENSING:
        return Specialty(start().spoil, {"task": special, "A": start().matrix})
    spoil = {Special.PIXELS: _drop_pixels, Special.BLOCK: _cut_block, Special.ENLARGING: _halve}
    return Specialty(spoil[special], {"task": special})


def network_input(problem: Problem, y: Tensor) -> Tensor:
    """The paper's input: the enlarged small image, or else Aᵀy."""
    channels, height, width = problem.operator.image_shape
    if problem.special != Special.ENLARGING:
        return problem.operator.adjoint(y)
    down, across = problem.operator.description["factor"]
    return _enlarge(y.view(-1, channels, height // down, width // across), (height, width))


def _drop_pixels(batch: Batch) -> Tensor:
    shape = batch.images.shape[1:]
    noisy = batch.images + PIXEL_NOISE * batch.randn(*shape)
    return noisy * (batch.rand(*shape) >= DROPPED_SHARE)


def _cut_block(batch: Batch) -> Tensor:
    images = batch.images
    lengths = images.new_full((len(images), 1), int(HOLE_SHARE * min(images.shape[2:])))
    rows, columns = (spans(batch, lengths, side) for side in images.shape[2:])
    return images * ~(rows[..., None] & columns[:, :, None])


def _halve(batch: Batch) -> Tensor:
    return _enlarge(functional.avg_pool2d(batch.images, 2), tuple(batch.images.shape[2:]))


def _enlarge(small: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(small, size, mode="bicubic")
