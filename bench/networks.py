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
from sensors import SENSORS, Sensor, Shape
from torch import Tensor, nn

from pycsgan import Decoder, npgd

LATENT = 100
# He's scaling passes a disturbance on at its own size, so this is about what a whole pass leaves.
_LAST_LAYER_GAIN = 0.5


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
    generator: nn.Module
    inverse: nn.Module
    sensor: Sensor
    iterations: int

    def readings(self, frames: int) -> np.ndarray:
        """(frames, m) in float32. A shorter batch is the start of a longer one."""
        images = np.random.default_rng(1).standard_normal((frames, *self.sensor.shape), np.float32)
        return np.ascontiguousarray(self.sensor.operator.measure(images), np.float32)

    def module(self) -> nn.Module:
        """A fresh copy of the whole decode, from readings to images."""
        return own_copy(Npgd(self))

    @torch.inference_mode(False)
    def decoder(self, **placement: Any) -> Decoder:
        settings = {"iterations": self.iterations, "step": self.sensor.step, **placement}
        problem = (self.sensor.operator, self.sensor.shape)
        return npgd.compile(self.generator, self.inverse, *problem, **settings)


def generate(generator: nn.Module, z: Tensor, y: Tensor) -> Tensor:
    """Flat images."""
    return (generator(z, y) if isinstance(generator, Conditional) else generator(z)).flatten(1)


class Iteration(nn.Module):
    """`x = project(x + step * A'(y - Ax))` from x = 0, with no product that is known to be zero."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.generator, self.sensor = network.generator, network.sensor
        self.iterations = network.iterations

    def forward(self, y: Tensor) -> Tensor:
        w, data_step = self.sensor(y)
        for _ in range(self.iterations - 1):
            w = data_step(self.project(w, y))
        return self.project(w, y)

    def project(self, w: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class Npgd(Iteration):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.inverse = network.inverse

    def project(self, w: Tensor, y: Tensor) -> Tensor:
        return generate(self.generator, self.inverse(w.unflatten(1, self.sensor.shape)), y)


def own_copy(module: Iteration) -> Iteration:
    """It shares only our operator, which it never uses, and which may be large."""
    operator = module.sensor.operator
    return copy.deepcopy(module, {id(operator): operator})


def _stage(layer: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), activation]


def dcgan(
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


def residual(shape: Shape, m: int, width: int) -> tuple[nn.Module, nn.Module]:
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


def mlp(shape: Shape, m: int, width: int) -> tuple[nn.Module, nn.Module]:
    def layers(inputs: int, outputs: int) -> list[nn.Module]:
        hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        return [*hidden, nn.Linear(width, outputs)]

    pixels = math.prod(shape)
    generator = nn.Sequential(*layers(LATENT + m, pixels), nn.Tanh(), nn.Unflatten(1, shape))
    return Conditional(generator), nn.Sequential(nn.Flatten(), *layers(pixels, LATENT))


@dataclass(frozen=True, eq=False)
class Design:
    shape: Shape
    iterations: int
    modules: Callable[..., tuple[nn.Module, nn.Module]]
    options: dict[str, Any]
    batches: tuple[int, ...] = (1, 64)
    """On a CPU. The largest keeps a peer's call to about a second and a half."""
    sensor: str = "gaussian"

    @property
    def convolves(self) -> bool:
        return self.modules is not mlp

    @torch.inference_mode(False)
    def build(self) -> Network:
        sensor = SENSORS[self.sensor](self.shape)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            generator, inverse = self.modules(self.shape, len(sensor.operator), **self.options)
            for module in (generator, inverse):
                _initialise(module.eval().requires_grad_(False))
        return Network(generator, inverse, sensor, self.iterations)


_MNIST = (1, 28, 28)
DESIGNS = {
    "16x16-mlp": Design((1, 16, 16), 3, mlp, {"width": 100}, (1, 8, 4096)),
    "16x16-c8-16": Design((1, 16, 16), 3, dcgan, {"widths": (8, 16)}, (1, 64, 4096)),
    "28x28-mlp": Design(_MNIST, 5, mlp, {"width": 500}, (1, 8, 64)),
    "28x28-c16-32": Design(
        _MNIST, 3, dcgan, {"widths": (16, 32), "conditional": True}, (1, 64, 4096)
    ),
    "28x28-c32-64": Design(_MNIST, 5, dcgan, {"widths": (32, 64)}, (1, 8, 64)),
    "28x28-c64-128": Design(_MNIST, 5, dcgan, {"widths": (64, 128)}),
    "33x47-c20-44": Design((1, 33, 47), 4, dcgan, {"widths": (20, 44), "conditional": True}),
    "32x32x3-5x5": Design((3, 32, 32), 3, dcgan, {"widths": (24, 48, 96), "kernel": 5}),
    "32x32-residual": Design((1, 32, 32), 3, residual, {"width": 32}),
    "40x24x3-residual-c27": Design((3, 40, 24), 4, residual, {"width": 27}, (1, 8)),
    "64x64x3-c64-512": Design((3, 64, 64), 5, dcgan, {"widths": (64, 128, 256, 512)}, (1, 8)),
    "128x128-c24-96-hadamard": Design(
        (1, 128, 128), 3, dcgan, {"widths": (24, 48, 72, 96)}, (1, 8), "hadamard"
    ),
    "256x256-residual-blockwise": Design(
        (1, 256, 256), 3, residual, {"width": 16}, (1, 8), "blockwise"
    ),
}
_OTHER_BATCHES = {"dense": (8,), "mask": (8,), "block_mask": (1,), "scattered_mask": (64,)}
OPERATOR_DESIGNS = {
    name: Design(
        (1, 64, 64), 3, dcgan, {"widths": (8, 16, 32)}, _OTHER_BATCHES.get(name, (1, 64)), name
    )
    for name in SENSORS
}
"""One small network, so that the operator's own cost shows. Like ones share out the batches."""


@functools.cache
def network(name: str) -> Network:
    return (DESIGNS | OPERATOR_DESIGNS)[name].build()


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
