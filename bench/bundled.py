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
_CONVOLUTIONS = {Op.CONV: F.conv2d, Op.CONV_TRANSPOSED: F.conv_transpose2d}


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
    convolution and makes every check. This computes only the image, in torch's own layout, and
    keeps the folding and hoisting that lowering did. It covers what `fit` writes for MNIST; on
    anything else, the row's check against our result is what says that it falls short.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.readings, self.image = program.readings, program.image
        self.steps = _needed_for_image(program)
        self.grids = {
            buffer: shape
            for step in self.steps
            if step.op in _CONVOLUTIONS
            for buffer, shape in (
                (step.src, step.geometry.src_shape),
                (step.dst, step.geometry.dst_shape),
            )
        }
        shared: dict[Any, nn.ParameterList] = {}
        self.constants = nn.ModuleList(
            shared.setdefault(
                (step.weight, step.table, step.epilogue.bias, step.epilogue.scale),
                nn.ParameterList(self._constants(program, step)).requires_grad_(False),
            )
            for step in self.steps
        )

    def _constants(self, program: Program, step: Instruction) -> list[Tensor]:
        """A weight with the scale folded in, and a bias; for a data step, A and P."""
        weight, table, bias = (
            None if index == NONE else torch.tensor(program.constants[index])
            for index in (step.weight, step.table, step.epilogue.bias)
        )
        size, geometry = program.buffers[step.src], step.geometry
        if step.op == Op.DATA_STEP:
            return [weight.view(-1, size), table.view(-1, size)]
        weight = step.epilogue.scale * (torch.ones(1) if weight is None else weight)
        if step.op in _CONVOLUTIONS:
            outer = (geometry.dst_shape if step.op == Op.CONV else geometry.src_shape)[2]
            weight = weight.view(outer, *geometry.kernel, -1).permute(0, 3, 1, 2)
        elif step.op != Op.MAP:
            weight = weight.view(-1, size) if step.op == Op.DENSE else weight.view(size, -1).T
            weight = self._by_planes(step.dst, self._by_planes(step.src, weight.T).T)
            bias = None if bias is None else self._by_planes(step.dst, bias)
        return [each.contiguous() for each in (weight, bias) if each is not None]

    def _by_planes(self, buffer: int, rows: Tensor) -> Tensor:
        """`rows`, one for each entry of a buffer, moved from the engine's order to torch's."""
        if buffer not in self.grids:
            return rows
        return rows.unflatten(0, self.grids[buffer]).movedim(2, 0).flatten(0, 2)

    def forward(self, y: Tensor) -> Tensor:
        buffers = {self.readings: y}
        for step, constants in zip(self.steps, self.constants, strict=True):
            value, epilogue = _affine(step, buffers, *constants), step.epilogue
            if epilogue.addend != NONE:
                value = value + _like(buffers[epilogue.addend], value.shape)
            buffers[step.dst] = activate(epilogue.activation, epilogue.alpha, value)
        return buffers[self.image].flatten(1)


def _affine(
    step: Instruction, buffers: dict[int, Tensor], weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    src, geometry = buffers[step.src], step.geometry
    if step.op in _CONVOLUTIONS:
        height, width, channels = geometry.src_shape
        planes = _like(src, (src.shape[0], channels, height, width))
        return _CONVOLUTIONS[step.op](planes, weight, bias, geometry.stride, geometry.padding)
    if step.op == Op.MAP:
        if bias is None:
            return src if step.weight == NONE and step.epilogue.scale == 1 else src * weight
        return torch.addcmul(bias, src, weight)
    src = src.flatten(1)
    if step.op == Op.DATA_STEP:
        misfit = torch.addmm(buffers[step.aux[0]], src, weight.T, alpha=-1)
        return torch.addmm(src, misfit, bias, alpha=step.epilogue.scale)
    return F.linear(src, weight, bias)


def _like(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Leaves no reshape in an exported graph where none is needed."""
    return value if value.ndim == len(shape) else value.reshape(shape)


def _needed_for_image(program: Program) -> list[Instruction]:
    needed, steps = {program.image}, []
    for step in reversed(list(unroll(program.instructions, 2**31))):
        if step.dst in needed:
            needed.remove(step.dst)
            needed |= {step.src, *step.aux, step.epilogue.addend} - {NONE}
            steps.append(step)
    return steps[::-1]
