"""The outer loop that NPGD, PGD and their hybrid share: a data step, then a projection."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
from torch import nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node, leaf
from pycsgan.lowering.network import Network, lower
from pycsgan.operators.maps import as_map
from pycsgan.runtime.program import NONE, Op

Projection = Callable[[Node], Node]
"""Writes the instructions that project the image in a leaf, and gives the result's leaf."""


def readings(builder: ProgramBuilder) -> Node:
    return leaf(len(builder.matrix), builder.readings, varies=False)


def lower_to_images(
    builder: ProgramBuilder, module: nn.Module, shape: Sequence[int], name: str
) -> Network:
    """Lowers a module that must return the builder's images, in their shape or flat."""
    network = lower(module, shape, len(builder.matrix), name)
    got, wanted = network.output_shape, builder.program.shape
    axes = [size for size in got if size > 1]
    if axes not in ([size for size in wanted if size > 1], [math.prod(wanted)]):
        raise ValueError(f"the generated images must have shape (B, *{wanted}); got (B, *{got})")
    return network


def network_projection(builder: ProgramBuilder, network: Network) -> Projection:
    return lambda w: emit(builder, network(w, readings(builder)))[0]


def iterate(
    builder: ProgramBuilder, projections: Sequence[Projection], step: float, start: str
) -> tuple[int, int]:
    """Runs `x = project(x + step * A^T (y - A x))` for each of `projections`.

    `start` is "zero", or "adjoint" for x0 = A^T y; a warm frame starts from the previous result.
    Gives the buffers of the last iterate, whose snapshot is left to the caller, and of y - A x for
    the projected iterate before it, if there is one. Equal projections in a row become a loop.
    """
    A, y = as_map(builder.matrix), builder.readings
    pixels = A.shape[1]
    w = leaf(pixels, builder.buffer(pixels))

    def recorded(x: int) -> int:
        builder.write(Op.SNAPSHOT, src=x)
        return x

    if start == "zero":
        x, misfit = builder.warm_start(np.zeros(pixels))
        builder.data_step(w.buffer, recorded(x), A, A.T, y, step, misfit=misfit)
    else:
        x = builder.recall(builder.apply(A.T, y, builder.buffer(pixels)), lambda result, _: result)
        builder.data_step(w.buffer, recorded(x), A, A.T, y, step)

    # The loop runs from projection to data step, so that neither end does a step for nothing.
    for project, run in groupby(projections[:-2]):
        with builder.repeat(len(list(run))):
            builder.data_step(w.buffer, recorded(project(w).buffer), A, A.T, y, step)
    misfit = NONE
    if len(projections) > 1:
        # The last data step is taken in two halves, which keeps its misfit at no extra cost.
        x = recorded(projections[-2](w).buffer)
        misfit = builder.misfit(x)
        builder.data_step(w.buffer, x, A, A.T, y, step, misfit=misfit)
    return projections[-1](w).buffer, misfit
