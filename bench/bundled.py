"""The bundled decoder as a benchmark network, with its own weights in the peers' hands too."""

from importlib import resources
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pycsgan
from pycsgan.lowering.interpreter import unroll
from pycsgan.lowering.operations import activate
from pycsgan.runtime.program import NONE, Instruction, Op, Program

NAME = "mnist-5"


class Bundled:
    """Has the methods of `networks.Network`."""

    name = NAME

    def readings(self, frames: int) -> np.ndarray:
        with resources.files("pycsgan").joinpath("data", "mnist-digits.npy").open("rb") as file:
            digits = np.load(file)
        return self.decoder(threads=1).measure(digits)[np.arange(frames) % len(digits)]

    def module(self) -> nn.Module:
        return Replica(self.decoder(threads=1).program)

    def decoder(self, **placement: Any) -> pycsgan.Decoder:
        return pycsgan.load(NAME, **placement)


class Replica(nn.Module):
    """A one-channel NPGD program as ordinary torch layers, since a decoder file holds no modules.

    The reference interpreter would be an unfair peer: it pads by hand, transposes around every
    convolution and makes every check. This computes only a cold frame's image, in torch's own
    layout, and keeps the folding and hoisting that lowering did. It covers what `fit` writes for
    MNIST; on anything else, the row's check against our result is what says that it falls short.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.readings, self.image = program.readings, program.image
        self.steps = _needed_for_image(program)
        self.grids = {
            buffer: shape
            for step in self.steps
            if step.op == Op.CONV
            for buffer, shape in (
                (step.src, step.geometry.src_shape),
                (step.dst, step.geometry.dst_shape),
                (step.epilogue.addend, step.geometry.dst_shape),
            )
            if buffer != NONE
        }
        self.shape = (1, *program.shape[-2:])
        shared: dict[Any, nn.ParameterList] = {}
        self.constants = nn.ModuleList(
            shared.setdefault(
                (step.op, step.weight, step.epilogue.bias, step.epilogue.scale),
                nn.ParameterList(self._constants(program, step)).requires_grad_(False),
            )
            for step in self.steps
        )

    def _constants(self, program: Program, step: Instruction) -> list[Tensor]:
        """A weight with the scale folded in, and any bias."""
        weight, bias = (
            None if index == NONE else torch.tensor(program.constants[index])
            for index in (step.weight, step.epilogue.bias)
        )
        weight = step.epilogue.scale * (torch.ones(1) if weight is None else weight)
        if step.op == Op.CONV:
            weight = weight.view(step.geometry.dst_shape[2], *step.geometry.kernel, -1)
            weight = weight.permute(0, 3, 1, 2)
        elif step.op in (Op.DENSE, Op.DENSE_TRANSPOSED):
            size = program.buffers[step.src]
            weight = weight.view(-1, size) if step.op == Op.DENSE else weight.view(size, -1).T
            weight = self._by_planes(step.dst, weight)
        if step.op != Op.CONV and bias is not None and len(bias) > 1:
            bias = self._by_planes(step.dst, bias)
        return [each.contiguous() for each in (weight, bias) if each is not None]

    def _by_planes(self, buffer: int, rows: Tensor) -> Tensor:
        """`rows`, one for each entry of a buffer, moved from the engine's order to torch's."""
        if buffer not in self.grids:
            return rows
        return rows.unflatten(0, self.grids[buffer]).movedim(2, 0).flatten(0, 2)

    def forward(self, y: Tensor) -> Tensor:
        buffers = {self.readings: y}
        for step, constants in zip(self.steps, self.constants, strict=True):
            epilogue = step.epilogue
            if step.op == Op.SELECT:
                chosen = buffers[step.aux[0]] < buffers[step.aux[1]]
                buffers[step.dst] = torch.where(chosen, buffers[step.src], buffers[step.dst])
                continue
            value = self._affine(step, buffers, *constants)
            if epilogue.addend != NONE:
                value = value + _like(buffers[epilogue.addend], value.shape[1:])
            if epilogue.gate == NONE:
                buffers[step.dst] = activate(epilogue.activation, epilogue.alpha, value)
            else:
                buffers[step.dst] = value * 0.5 / buffers[epilogue.gate]  # The square root's gate.
        return buffers[self.image]

    def _affine(
        self,
        step: Instruction,
        buffers: dict[int, Tensor],
        weight: Tensor,
        bias: Tensor | None = None,
    ) -> Tensor:
        if step.src == NONE:
            assert bias is not None
            return bias[None]
        src = buffers[step.src]
        if step.op == Op.CONV:
            return F.conv2d(self._planes(step.src, src), weight, bias, 1, step.geometry.padding)
        if step.op in (Op.DENSE, Op.DENSE_TRANSPOSED):
            return F.linear(src, weight, bias)
        if step.op == Op.SUM_SQUARES:
            src = src.square().sum(1, keepdim=True)
        # A gather cuts an image into patches, joins them, or just broadcasts one value.
        elif step.op == Op.GATHER and step.dst in self.grids:
            src = F.pixel_unshuffle(_like(src, self.shape), 2)
        elif step.op == Op.GATHER and step.src in self.grids:
            src = F.pixel_shuffle(src, 2).flatten(1)
        if bias is None:
            return src if step.weight == NONE and step.epilogue.scale == 1 else src * weight
        return torch.addcmul(bias, src, weight)

    def _planes(self, buffer: int, value: Tensor) -> Tensor:
        height, width, channels = self.grids[buffer]
        return _like(value, (channels, height, width))


def _like(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Leaves no reshape in an exported graph where none is needed."""
    return value if value.ndim == 1 + len(shape) else value.reshape(-1, *shape)


def _needed_for_image(program: Program) -> list[Instruction]:
    needed, steps = {program.image}, []
    for step in reversed(list(unroll(program.instructions, 2**31))):
        if step.dst in needed and step.op != Op.RECALL:
            if step.op != Op.SELECT:
                needed.remove(step.dst)
            needed |= {step.src, *step.aux, step.epilogue.addend, step.epilogue.gate} - {NONE}
            steps.append(step)
    return steps[::-1]
