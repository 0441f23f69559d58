"""DCGAN and its measurement-conditional form, for images of any size."""

import math

import torch
from torch import Tensor, nn

from pycsgan.models.layers import (
    LEAK,
    SIGNED,
    Condition,
    PixelRange,
    Rescale,
    Shape,
    plan_stages,
    stage_channels,
)


def upward_layers(
    inputs: int, shape: Shape, width: int, *, batch_norm: bool = True
) -> list[nn.Module]:
    """A dense layer onto the smallest grid, then transposed convolutions up to `shape`."""
    stages, grid = plan_stages(shape)
    channels = [shape[0], *stage_channels(width, len(stages))]
    layers: list[nn.Module] = [
        nn.Linear(inputs, channels[-1] * math.prod(grid)),
        nn.Unflatten(1, (channels[-1], *grid)),
    ]
    for index, stage in reversed(list(enumerate(stages))):
        if batch_norm:
            layers.append(nn.BatchNorm2d(channels[index + 1]))
        layers.append(nn.ReLU())
        layers.append(
            nn.ConvTranspose2d(
                channels[index + 1], channels[index], stage.kernel, stage.stride, stage.padding
            )
        )
    return layers


class Features(nn.Sequential):
    """The discriminator's body: strided convolutions from an image down to at most 4x4.

    It has no batch norm, which would let the rest of a batch tell real from generated.
    """

    def __init__(self, shape: Shape, width: int, pixels: PixelRange) -> None:
        super().__init__(Rescale(pixels, SIGNED))
        stages, self.grid = plan_stages(shape)
        self.channels = shape[0]
        for stage, channels in zip(stages, stage_channels(width, len(stages)), strict=True):
            self.append(
                nn.Conv2d(self.channels, channels, stage.kernel, stage.stride, stage.padding)
            )
            self.append(nn.LeakyReLU(LEAK))
            self.channels = channels
        self.size = self.channels * math.prod(self.grid)


class Generator(nn.Sequential):
    """DCGAN's G(z): (B, latent) to (B, *shape). `width` is the channel count next to the image."""

    def __init__(
        self, shape: Shape, latent: int = 100, width: int = 64, pixels: PixelRange = SIGNED
    ) -> None:
        super().__init__(*upward_layers(latent, shape, width), nn.Tanh(), Rescale(SIGNED, pixels))


class ConditionalGenerator(nn.Module):
    """mcDCGAN's and mcDCBEGAN's G(z | y): the measurements are joined to the latent."""

    def __init__(
        self,
        shape: Shape,
        measurements: int,
        latent: int = 100,
        width: int = 64,
        pixels: PixelRange = SIGNED,
    ) -> None:
        super().__init__()
        self.condition = Condition(measurements)
        self.layers = Generator(shape, latent + measurements, width, pixels)

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        image: Tensor = self.layers(torch.cat([z, self.condition(y)], dim=1))
        return image


class Encoder(nn.Sequential):
    """Images to (B, outputs): D(x) as a logit when `outputs` is 1, G+(x) when it is the latent."""

    def __init__(
        self, shape: Shape, outputs: int, width: int = 64, pixels: PixelRange = SIGNED
    ) -> None:
        features = Features(shape, width, pixels)
        super().__init__(features, nn.Flatten(), nn.Linear(features.size, outputs))


class ConditionalEncoder(nn.Module):
    """D(x | y) or G+(x | y), conditioned as in the paper's Fig. 1.

    The measurements are tiled over the last grid, joined on the channel axis and mixed in by a
    1x1 convolution. The last layer covers the whole grid, so it is written as a dense one.
    """

    def __init__(
        self,
        shape: Shape,
        measurements: int,
        outputs: int,
        width: int = 64,
        pixels: PixelRange = SIGNED,
    ) -> None:
        super().__init__()
        self.features = Features(shape, width, pixels)
        self.condition = Condition(measurements)
        self.head = nn.Sequential(
            nn.Conv2d(self.features.channels + measurements, self.features.channels, 1),
            nn.LeakyReLU(LEAK),
            nn.Flatten(),
            nn.Linear(self.features.size, outputs),
        )
        self.measurements = measurements

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.join(self.features(x), y)

    def join(self, features: Tensor, y: Tensor) -> Tensor:
        """Finish from `self.features(x)`, which can then be paired with several conditions."""
        column = self.condition(y).reshape(-1, self.measurements, 1, 1)
        tiled = column.expand(-1, -1, *self.features.grid)
        outputs: Tensor = self.head(torch.cat([features, tiled], dim=1))
        return outputs
