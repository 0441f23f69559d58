"""What ADMM's x-update can be: a network, or shrinkage of wavelet coefficients."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.fragment import Fragment
from pycsgan.lowering.graph import leaf
from pycsgan.lowering.interpreter import interpret
from pycsgan.models.layers import PixelRange
from pycsgan.models.onenet import CompactNetwork
from pycsgan.models.projector import Projector
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.wavelet import wavelet_transform
from pycsgan.runtime.program import Activation, Op, Program
from pycsgan.solvers.arguments import positive
from pycsgan.solvers.iteration import lower_to_images, readings
from pycsgan.solvers.tiles import project_tiles


@dataclass(frozen=True)
class WaveletPrior:
    """The proximal map of weight |W x|₁."""

    weight: float
    levels: int
    relative: bool = False
    """Whether the weight is multiplied, for each frame, by the root mean square of A⁺y."""
    compact: ClassVar[bool] = False

    def write(
        self, builder: ProgramBuilder, v: int, rho: float, start: int
    ) -> tuple[int, dict[str, Any]]:
        """The buffer of P(v), and the metadata from which the prior can be had again."""
        grid, threshold = Grid.of(builder.program.shape), self.weight / rho
        excess: dict[str, Any] = {"activation": Activation.RELU}
        if self.relative:
            level, everywhere = builder.norm(start, scale=1 / grid.size), np.zeros(grid.size, int)
            excess["addend"] = builder.compute(
                Op.GATHER, grid.size, level, table=everywhere, scale=-threshold
            )
        else:
            excess["bias"] = [-threshold]
        transform = wavelet_transform(grid, self.levels)
        coefficients = builder.apply(transform, v)
        above = builder.compute(Op.MAP, grid.size, coefficients, **excess)
        below = builder.compute(Op.MAP, grid.size, coefficients, scale=-1, **excess)
        shrunk = builder.compute(Op.MAP, grid.size, below, scale=-1, addend=above)
        weight = None if self.relative else self.weight
        note = {"kind": "wavelet", "weight": weight, "levels": self.levels}
        return builder.apply(transform.T, shrunk), note


@dataclass(frozen=True)
class NetworkPrior:
    """A network for images of shape `tile`."""

    fragment: Fragment
    tile: tuple[int, ...]
    compact: bool = False
    """Whether it holds the network of `fit_projector`'s default preset."""
    pixels: PixelRange | None = None
    """The range of its training images, if that is known."""

    @classmethod
    def of(cls, module: nn.Module, tile: tuple[int, ...], reading_count: int) -> "NetworkPrior":
        scratch = _scratch(tile, reading_count)
        network = lower_to_images(scratch, module, tile, "projector")
        v = leaf(math.prod(tile), scratch.buffer(math.prod(tile)))
        (x,) = emit(scratch, network(v, readings(scratch)))
        compact = any(isinstance(part, CompactNetwork) for part in module.modules())
        pixels = module.pixels if isinstance(module, Projector) else None
        return cls(Fragment.between(scratch.program, v.buffer, x.buffer), tile, compact, pixels)

    @classmethod
    def stored_in(cls, program: Program, note: dict[str, Any]) -> "NetworkPrior":
        """From the metadata that `write` gave."""
        tile, last = checked_shape(note["tile"], "tile"), len(program.buffers) - 1
        ends = [whole(name, note[name], 0, last) for name in ("input", "output")]
        if any(program.buffers[buffer] != math.prod(tile) for buffer in ends):
            raise ValueError(f"buffers {ends} do not hold tiles of shape {tile}")
        if not isinstance(note["compact"], bool):
            raise TypeError(f"compact must be true or false; got {note['compact']!r}")
        pixels = None
        if "pixels" in note:
            low, high = map(float, note["pixels"])
            positive("the span of the pixels", high - low)
            pixels = low, high
        return cls(Fragment.between(program, *ends), tile, note["compact"], pixels)

    def write(
        self, builder: ProgramBuilder, v: int, rho: float, start: int
    ) -> tuple[int, dict[str, Any]]:
        """As `WaveletPrior.write`. The metadata points at the copy of the network for one tile."""
        tile = Grid.of(self.tile)
        note: dict[str, Any] = {"kind": "network", "tile": self.tile, "compact": self.compact}
        if self.pixels is not None:
            note["pixels"] = self.pixels
        if self.fragment.uses_readings and tile != Grid.of(builder.program.shape):
            raise ValueError(
                f"a projector that takes y cannot run on tiles; it takes shape {self.tile}, and "
                f"the images have shape {builder.program.shape}"
            )
        place = self.fragment.placer(builder)
        ends: dict[str, int] = {}

        def project(input: int) -> int:
            ends.update(input=input, output=place(input))
            return ends["output"]

        return project_tiles(builder, project, tile, v), note | ends

    def blank_power(self) -> float:
        """The mean square of the pixels that the network makes of a zero image."""
        count = self.fragment.program.buffers[self.fragment.program.readings]
        scratch = _scratch(self.tile, count)
        zero = scratch.compute(Op.MAP, math.prod(self.tile))
        scratch.program.image = self.fragment.placer(scratch)(zero)
        scratch.program.residual = scratch.compute(Op.MAP, 1)
        return float(interpret(scratch.program, np.zeros((1, count))).images.square().mean())


Prior = WaveletPrior | NetworkPrior


def _scratch(shape: tuple[int, ...], reading_count: int) -> ProgramBuilder:
    """A builder for instructions that never apply A."""
    return ProgramBuilder(np.zeros((reading_count, 1)), shape)
