"""OneNet's classifiers: residual networks that give one logit for an image or a latent."""

from collections.abc import Sequence

from torch import Tensor, nn

from pycsgan.models.layers import Shape
from pycsgan.models.onenet import initialise_as_published, same_size

_PUBLISHED_BLOCKS = (3, 4, 6, 3)


class _Pointwise(nn.Conv2d):
    """A 1x1 convolution that takes its stride by slicing.

    With a stride of its own and under eight channels, last in memory, torch's backward pass
    corrupts the heap on AVX2 processors.
    """

    def __init__(self, inputs: int, outputs: int, step: int) -> None:
        super().__init__(inputs, outputs, 1)
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[..., :: self.step, :: self.step])


class _Bottleneck(nn.Module):
    """A pre-activation block with kernels 1, 3 and 1, a quarter as wide inside as at its output."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = max(1, outputs // 4)
        layers = [
            _Pointwise(inputs, inner, stride),
            nn.Conv2d(inner, inner, 3, padding=1),
            nn.Conv2d(inner, outputs, 1),
        ]
        self.branch = nn.Sequential(
            *(nn.Sequential(nn.BatchNorm2d(each.in_channels), nn.ELU(), each) for each in layers)
        )
        plain = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if plain else _Pointwise(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


def image_classifier(shape: Shape, width: int = 64, small: bool = False) -> nn.Module:
    """The paper's 16 blocks, or if `small` two blocks on an image cut to a quarter a side."""
    if small:
        stem = nn.Conv2d(shape[0], width, 5, stride=4, padding=2)
        features = width, -(-shape[1] // 4), -(-shape[2] // 4)
        return nn.Sequential(stem, _residual(features, [(width, 2), (2 * width, 2)]))
    blocks = [
        (2 * width * 2**stage, 1 if block else 2)
        for stage, count in enumerate(_PUBLISHED_BLOCKS)
        for block in range(count)
    ]
    classifier = nn.Sequential(
        same_size(shape[0], width, 4), _residual((width, *shape[1:]), blocks)
    )
    initialise_as_published(classifier)
    return classifier


def latent_classifier(shape: Shape, small: bool = False) -> nn.Module:
    """The paper's six blocks, of which the fourth halves the grid, or if `small` that one alone."""
    if small:
        return _residual(shape, [(shape[0], 2)])
    classifier = _residual(shape, [(shape[0], stride) for stride in (1, 1, 1, 2, 1, 1)])
    initialise_as_published(classifier)
    return classifier


def _residual(shape: Shape, blocks: Sequence[tuple[int, int]]) -> nn.Module:
    """Blocks of the given (channels, stride), then a linear map to one logit."""
    channels, height, width = shape
    layers = []
    for outputs, stride in blocks:
        layers.append(_Bottleneck(channels, outputs, stride))
        channels, height, width = outputs, -(-height // stride), -(-width // stride)
    logit = nn.Linear(channels * height * width, 1)
    return nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ELU(), nn.Flatten(), logit)
