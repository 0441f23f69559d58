"""The discriminator of mcDCBEGAN."""

import torch
from torch import Tensor, nn

from pycsgan.models.dcgan import Encoder, upward_layers
from pycsgan.models.layers import SIGNED, Condition, PixelRange, Rescale, Shape


class ConditionalAutoencoder(nn.Module):
    """D(x | y): an image's reconstruction from a `code`-wide bottleneck with y joined to it."""

    def __init__(
        self,
        shape: Shape,
        measurements: int,
        code: int = 64,
        width: int = 64,
        pixels: PixelRange = SIGNED,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(shape, code, width, pixels)
        self.condition = Condition(measurements)
        self.decoder = nn.Sequential(
            *upward_layers(code + measurements, shape, width, batch_norm=False),
            Rescale(SIGNED, pixels),
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        image: Tensor = self.decoder(torch.cat([self.encoder(x), self.condition(y)], dim=1))
        return image
