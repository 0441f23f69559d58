"""The fully connected models: MLPGAN, and the variational auto-encoder of Bora et al."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from pycsgan.models.layers import UNIT, PixelRange, Rescale, Shape


def _perceptron(sizes: Sequence[int], activation: Callable[[], nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return layers[:-1]


class DenseGenerator(nn.Module):
    """G(z) as a perceptron with a sigmoid output. The defaults are MLPGAN's."""

    def __init__(
        self,
        shape: Shape,
        latent: int = 20,
        hidden: Sequence[int] = (200,),
        activation: Callable[[], nn.Module] = nn.ReLU,
        pixels: PixelRange = UNIT,
    ) -> None:
        super().__init__()
        self.logits = nn.Sequential(
            *_perceptron([latent, *hidden, math.prod(shape)], activation), nn.Unflatten(1, shape)
        )
        self.output = nn.Sequential(nn.Sigmoid(), Rescale(UNIT, pixels))

    def forward(self, z: Tensor) -> Tensor:
        image: Tensor = self.output(self.logits(z))
        return image


class DenseEncoder(nn.Sequential):
    """Images to (B, outputs): MLPGAN's D(x) as a logit, or a pseudo-inverse G+(x)."""

    def __init__(
        self,
        shape: Shape,
        outputs: int,
        hidden: Sequence[int] = (128,),
        activation: Callable[[], nn.Module] = nn.ReLU,
        pixels: PixelRange = UNIT,
    ) -> None:
        super().__init__(
            Rescale(pixels, UNIT),
            nn.Flatten(),
            *_perceptron([math.prod(shape), *hidden, outputs], activation),
        )


class VAE(nn.Module):
    """A Gaussian encoder and a Bernoulli decoder, which is the generator. Softplus throughout."""

    def __init__(
        self, shape: Shape, latent: int = 20, width: int = 500, pixels: PixelRange = UNIT
    ) -> None:
        super().__init__()
        self.encoder = DenseEncoder(shape, 2 * latent, (width, width), nn.Softplus, pixels)
        self.generator = DenseGenerator(shape, latent, (width, width), nn.Softplus, pixels)
        self.to_unit = Rescale(pixels, UNIT)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's cross-entropy and KL term in nats; their sum is minus the bound.

        `noise` is standard normal, (B, latent), and draws z from the encoder's distribution.
        """
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        logits = self.generator.logits(mean + noise * (log_variance / 2).exp())
        cross_entropy = nn.functional.binary_cross_entropy_with_logits(
            logits, self.to_unit(x), reduction="none"
        )
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return cross_entropy.flatten(1).sum(1), divergence
