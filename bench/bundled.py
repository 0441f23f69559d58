"""The bundled decoder as a benchmark network, with its own weights in the peers' hands too."""

from importlib import resources
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pycsgan
from pycsgan.lowering.interpreter import unroll
from pycsgan.lowering.operations import activate, product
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
    """An NPGD program as ordinary torch layers, since a decoder file holds no modules.

    The reference interpreter would be an unfair peer: it pads by hand and makes every check. This
    computes only the image, and keeps the folding and hoisting that lowering did. Convolutions
    must have symmetric padding, or the row's check fails.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.readings, self.image = program.readings, program.image
        self.steps = _needed_for_image(program)
        self.constants = nn.ParameterDict()
        for step in self.steps:
            for index in {step.weight, step.table, step.epilogue.bias} - {NONE}:
                values = torch.tensor(program.constants[index])
                if index == step.weight and step.op in (Op.CONV, Op.CONV_TRANSPOSED):
                    shape = (
                        step.geometry.dst_shape if step.op == Op.CONV else step.geometry.src_shape
                    )
                    values = values.reshape(shape[2], *step.geometry.kernel, -1).permute(0, 3, 1, 2)
                    values = values.contiguous()
                self.constants[str(index)] = nn.Parameter(values, requires_grad=False)

    def forward(self, y: Tensor) -> Tensor:
        buffers = {self.readings: y}
        for step in self.steps:
            value, epilogue = self._affine(step, buffers), step.epilogue
            if epilogue.addend != NONE:
                value = value + buffers[epilogue.addend].view_as(value)
            value = activate(epilogue.activation, epilogue.alpha, value)
            if epilogue.residual != NONE:
                value = value + buffers[epilogue.residual].view_as(value)
            buffers[step.dst] = value.flatten(1)
        return buffers[self.image]

    def _affine(self, step: Instruction, buffers: dict[int, Tensor]) -> Tensor:
        src, scale, geometry = buffers[step.src], step.epilogue.scale, step.geometry
        weight, table, bias = (
            None if index == NONE else self.constants[str(index)]
            for index in (step.weight, step.table, step.epilogue.bias)
        )
        size = src.shape[1]
        if step.op == Op.DATA_STEP:
            misfit = torch.addmm(buffers[step.aux[0]], src, weight.view(-1, size).T, alpha=-1)
            return torch.addmm(src, misfit, table.view(-1, size), alpha=scale)
        if step.op == Op.DENSE and scale == 1:
            return F.linear(src, weight.view(-1, size), bias)
        if step.op in (Op.CONV, Op.CONV_TRANSPOSED):
            convolve = F.conv2d if step.op == Op.CONV else F.conv_transpose2d
            planes = src.unflatten(1, geometry.src_shape).permute(0, 3, 1, 2)
            window = (geometry.stride, geometry.padding)
            if scale == 1:
                return convolve(planes, weight, bias, *window).permute(0, 2, 3, 1).contiguous()
            value = convolve(planes, weight, None, *window).permute(0, 2, 3, 1).flatten(1)
        else:
            value = product(step.op, src, weight, table, geometry)
        if bias is None:
            return value if scale == 1 else scale * value
        return torch.add(bias, value.unflatten(1, (-1, len(bias))), alpha=scale)


def _needed_for_image(program: Program) -> list[Instruction]:
    needed, steps = {program.image}, []
    for step in reversed(list(unroll(program.instructions, 2**31))):
        if step.dst in needed:
            needed.remove(step.dst)
            needed |= {step.src, *step.aux, step.epilogue.addend, step.epilogue.residual} - {NONE}
            steps.append(step)
    return steps[::-1]
