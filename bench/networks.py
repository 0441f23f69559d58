"""The networks that are timed: seeded, untrained, and written as a user would write them.

Speed does not depend on what the weights mean, but checking that runtimes agree does. So the
weights keep every layer alive, and each pass through the networks shrinks a rounding error.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan import Decoder, npgd

LATENT = 100
SAMPLING_RATIO = 0.05
# He's scaling passes a disturbance on at its own size, so this is about what a whole pass leaves.
_LAST_LAYER_GAIN = 0.5

Shape = tuple[int, int, int]


class Conditional(nn.Module):
    """A generator that is given the readings beside its latent."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        return self.body(torch.cat([z, y], 1))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


@dataclass(frozen=True, eq=False)
class Network:
    name: str
    generator: nn.Module
    inverse: nn.Module
    matrix: np.ndarray
    shape: Shape
    iterations: int

    @property
    def step(self) -> float:
        """m / n, at which a Gaussian matrix's data step all but removes the misfit."""
        return self.matrix.shape[0] / self.matrix.shape[1]

    def readings(self, frames: int) -> np.ndarray:
        """(frames, m) in float32. A shorter batch is the start of a longer one."""
        images = np.random.default_rng(1).standard_normal((frames, self.matrix.shape[1]))
        return images.astype(np.float32) @ self.matrix.T

    def module(self) -> nn.Module:
        """A fresh copy of the whole decode, from readings to images."""
        return copy.deepcopy(Npgd(self))

    def decoder(self, **placement: Any) -> Decoder:
        settings = {"iterations": self.iterations, "step": self.step, **placement}
        return npgd.compile(self.generator, self.inverse, self.matrix, self.shape, **settings)


def generate(generator: nn.Module, z: Tensor, y: Tensor) -> Tensor:
    """Flat images."""
    return (generator(z, y) if isinstance(generator, Conditional) else generator(z)).flatten(1)


class Iteration(nn.Module):
    """`x = project(x + step * A'(y - Ax))` from x = 0, with no product that is known to be zero."""

    matrix: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.generator, self.shape = network.generator, network.shape
        self.step, self.iterations = network.step, network.iterations
        self.register_buffer("matrix", torch.from_numpy(network.matrix))

    def forward(self, y: Tensor) -> Tensor:
        x = self.project((self.step * y) @ self.matrix, y)
        for _ in range(self.iterations - 1):
            x = self.project(gradient_step(x, y, self.matrix, self.step), y)
        return x

    def project(self, w: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class Npgd(Iteration):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.inverse = network.inverse

    def project(self, w: Tensor, y: Tensor) -> Tensor:
        return generate(self.generator, self.inverse(w.unflatten(1, self.shape)), y)


def gradient_step(x: Tensor, y: Tensor, A: Tensor, step: float) -> Tensor:
    """The fewest calls in which torch does it."""
    return torch.addmm(x, torch.addmm(y, x, A.T, alpha=-1), A, alpha=step)


def _stage(layer: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), activation]


def _dcgan(
    shape: Shape, m: int, widths: Sequence[int], kernel: int = 4, conditional: bool = False
) -> tuple[nn.Module, nn.Module]:
    """Stride-2 convolutions down to a dense layer, and their mirror image back up."""
    padding, channels, size = (kernel - 1) // 2, [shape[0], *widths], np.array(shape[1:])
    down: list[nn.Module] = []
    up: list[nn.Module] = []
    for outer, inner in itertools.pairwise(channels):
        size, cut = np.divmod(size + 2 * padding - kernel + 2, 2)
        down += _stage(nn.Conv2d(outer, inner, kernel, 2, padding), nn.LeakyReLU(0.2))
        mirror = nn.ConvTranspose2d(inner, outer, kernel, 2, padding, tuple(cut.tolist()))
        up = [*_stage(mirror, nn.ReLU()), *up] if up else [mirror, nn.Tanh()]
    grid = (widths[-1], *size.tolist())
    features = math.prod(grid)
    head = [nn.Linear(LATENT + m * conditional, features), nn.BatchNorm1d(features), nn.ReLU()]
    generator = nn.Sequential(*head, nn.Unflatten(1, grid), *up)
    inverse = nn.Sequential(*down, nn.Flatten(), nn.Linear(features, LATENT))
    return Conditional(generator) if conditional else generator, inverse


def _residual(shape: Shape, m: int, width: int) -> tuple[nn.Module, nn.Module]:
    """3x3 convolutions, pooling and upsampling, around a latent with spatial extent."""

    def conv(inputs: int, outputs: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    def block() -> Residual:
        return Residual(*_stage(conv(width, width), nn.ReLU()), conv(width, width))

    inverse = nn.Sequential(conv(shape[0], width), nn.ReLU(), nn.AvgPool2d(2), block())
    generator = nn.Sequential(
        block(),
        nn.Upsample(scale_factor=2),
        *_stage(conv(width, width // 2), nn.ReLU()),
        conv(width // 2, shape[0]),
    )
    return generator, inverse


def _mlp(shape: Shape, m: int, width: int) -> tuple[nn.Module, nn.Module]:
    def layers(inputs: int, outputs: int) -> list[nn.Module]:
        hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        return [*hidden, nn.Linear(width, outputs)]

    pixels = math.prod(shape)
    generator = nn.Sequential(*layers(LATENT + m, pixels), nn.Tanh(), nn.Unflatten(1, shape))
    return Conditional(generator), nn.Sequential(nn.Flatten(), *layers(pixels, LATENT))


@dataclass(frozen=True)
class Design:
    shape: Shape
    iterations: int
    modules: Callable[..., tuple[nn.Module, nn.Module]]
    options: dict[str, Any]
    batch: int = 64
    """Frames in the large batch on a CPU."""


DESIGNS = {
    "28x28-c16-32": Design((1, 28, 28), 3, _dcgan, {"widths": (16, 32), "conditional": True}),
    "28x28-c32-64": Design((1, 28, 28), 5, _dcgan, {"widths": (32, 64)}),
    "28x28-c64-128": Design((1, 28, 28), 5, _dcgan, {"widths": (64, 128)}),
    "64x64x3-c64-512": Design((3, 64, 64), 5, _dcgan, {"widths": (64, 128, 256, 512)}, batch=16),
    "33x47-c20-44": Design((1, 33, 47), 4, _dcgan, {"widths": (20, 44), "conditional": True}),
    "32x32x3-5x5": Design((3, 32, 32), 3, _dcgan, {"widths": (24, 48, 96), "kernel": 5}),
    "32x32-residual": Design((1, 32, 32), 3, _residual, {"width": 32}),
    "28x28-mlp": Design((1, 28, 28), 5, _mlp, {"width": 500}),
}


@functools.cache
def network(name: str) -> Network:
    design = DESIGNS[name]
    pixels = math.prod(design.shape)
    m = round(SAMPLING_RATIO * pixels)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        generator, inverse = design.modules(design.shape, m, **design.options)
        for module in (generator, inverse):
            _initialise(module.eval().requires_grad_(False))
    matrix = (np.random.default_rng(0).standard_normal((m, pixels)) / math.sqrt(m)).astype("f4")
    return Network(name, generator, inverse, matrix, design.shape, design.iterations)


def _initialise(module: nn.Module) -> None:
    weights = []
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.uniform_(0.8, 1.2)
            layer.running_var.uniform_(0.8, 1.2)
            layer.bias.normal_(0, 0.05)
            layer.running_mean.normal_(0, 0.05)
        elif isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            fan_in = layer.weight.numel() / len(layer.bias)
            if isinstance(layer, nn.ConvTranspose2d):
                fan_in /= math.prod(layer.stride)
            weights.append(layer.weight.normal_(0, math.sqrt(2 / fan_in)))
            layer.bias.normal_(0, 0.05)
    weights[-1] *= _LAST_LAYER_GAIN
