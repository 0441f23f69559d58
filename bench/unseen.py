"""Designs drawn from a seed, to show whether the speed holds on shapes that nobody tuned for."""

import dataclasses
import math
import random
from collections.abc import Callable

import torch
from networks import Design, dcgan, generate, mlp, residual
from race import Work
from sensors import SAMPLING_RATIO, Shape

_DESIGNS_OF_A_FAMILY = 2
_BATCHES = (8, 64, 4096)
# These keep a peer's call to about a second, and its arrays to tens of megabytes.
_MOST_MULTIPLY_ADDS, _MOST_VALUES, _MOST_WEIGHTS = 12e9, 2**22, 2**23
_MOST_DENSE_PIXELS = 2**13


def draw(seed: int) -> dict[str, Design]:
    """Each is timed on one frame, and on one of the batches that it can afford."""
    source = random.Random(seed)
    return dict(_affordable(source, family) for family in [*_OPTIONS] * _DESIGNS_OF_A_FAMILY)


def _between(source: random.Random, least: int, most: int) -> int:
    """Uniform in the logarithm."""
    return round(least * (most / least) ** source.random())


def _dcgan_options(source: random.Random, shape: Shape) -> tuple[str, dict]:
    depth = max(2, round(math.log2(min(shape[1:]) / source.uniform(4, 8))))
    first, growth, kernel = _between(source, 8, 64), source.uniform(1.4, 2), source.randint(3, 5)
    widths = [round(first * growth**level) for level in range(depth)]
    return f"c{first}-{widths[-1]}-{kernel}x{kernel}", {"widths": widths, "kernel": kernel}


def _width_option(label: str, least: int, most: int) -> Callable:
    def options(source: random.Random, shape: Shape) -> tuple[str, dict]:
        width = _between(source, least, most)
        return f"{label}{width}", {"width": width}

    return options


_OPTIONS = {
    dcgan: _dcgan_options,
    residual: _width_option("residual-c", 8, 64),
    mlp: _width_option("mlp-", 64, 1024),
}


def _affordable(source: random.Random, family: Callable) -> tuple[str, Design]:
    while True:
        name, design = _any(source, family)
        pixels = math.prod(design.shape)
        m = round(SAMPLING_RATIO * pixels)
        with torch.device("meta"):
            modules = torch.nn.ModuleList(family(design.shape, m, **design.options)).eval()
            w, y = torch.empty(1, *design.shape), torch.empty(1, m)
        work = Work.of(lambda: generate(modules[0], modules[1](w), y))  # noqa: B023
        frame = design.iterations * (
            work.multiply_adds + 2 * m * pixels * (design.sensor == "gaussian")
        )
        most = min(_MOST_MULTIPLY_ADDS / frame, _MOST_VALUES / pixels)
        sizes = [frames for frames in _BATCHES if frames <= most]
        if sizes and sum(each.numel() for each in modules.parameters()) <= _MOST_WEIGHTS:
            return name, dataclasses.replace(design, batches=(1, source.choice(sizes)))


def _any(source: random.Random, family: Callable) -> tuple[str, Design]:
    channels, height = source.choice((1, 3)), _between(source, 16, 256)
    width = min(256, max(16, round(height * source.uniform(0.7, 1.4))))
    # The residual networks halve an image, and the structured operators cut it into blocks.
    sensor, multiple = "gaussian", 2 if family is residual else 1
    if channels * height * width > _MOST_DENSE_PIXELS:
        sensor, multiple = source.choice(("downsample", "blockwise")), 16
    shape = (channels, height - height % multiple, width - width % multiple)
    label, options = _OPTIONS[family](source, shape)
    iterations = source.randint(2, 6)
    name = f"{shape[1]}x{shape[2]}x{channels}-{label}-{sensor}-i{iterations}"
    return name, Design(shape, iterations, family, options, sensor=sensor)
