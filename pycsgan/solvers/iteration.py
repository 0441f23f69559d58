"""The outer loop that NPGD, PGD and their hybrid share: a data step, then a projection."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import numpy as np
from torch import nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node, affine, dense, leaf
from pycsgan.lowering.network import Network, lower
from pycsgan.operators.maps import LinearMap, as_map
from pycsgan.runtime.program import NONE, Op

Linear = np.ndarray | LinearMap

Start = str | tuple[Linear, np.ndarray]
"""x0: "zero", "adjoint" for A^T y, or (W, b) for W y + b with W (n, m)."""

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


def data_step(
    builder: ProgramBuilder, dst: int, x: int, step: float, preconditioner: Linear | None
) -> int:
    """Writes `x + step * P (y - A x)` to `dst`. P is A^T unless it is given, as (n, m)."""
    if step == 0:
        return builder.write(Op.MAP, dst, x)
    maps = as_map(builder.matrix), _back(builder, preconditioner)
    return builder.data_step(dst, x, *maps, builder.readings, step)


def iterate(
    builder: ProgramBuilder,
    stages: Sequence[tuple[float, Projection]],
    start: Start,
    preconditioner: Linear | None = None,
) -> tuple[int, int]:
    """Runs `x = project(x + step * P (y - A x))` for each (step, project) of `stages`.

    Gives the buffers of the last iterate, whose snapshot is left to the caller, and of y - A x for
    the projected iterate before it, if there is one. Equal stages in a row become a loop.
    """
    pixels = builder.matrix.shape[1]
    w = leaf(pixels, builder.buffer(pixels))

    def recorded(x: int) -> int:
        builder.write(Op.SNAPSHOT, src=x)
        return x

    def step_along(misfit: int, x: int, step: float) -> None:
        builder.apply(_back(builder, preconditioner), misfit, w.buffer, scale=step, addend=x)

    x0 = recorded(_first_iterate(builder, start))
    if start == "zero":
        step_along(builder.readings, NONE, stages[0][0])
    else:
        data_step(builder, w.buffer, x0, stages[0][0], preconditioner)

    # The loop runs from projection to data step, so that neither end does a step for nothing.
    passes = [(project, step) for (_, project), (step, _) in pairwise(stages)]
    for (project, step), run in groupby(passes[:-1]):
        with builder.repeat(len(list(run))):
            data_step(builder, w.buffer, recorded(project(w).buffer), step, preconditioner)
    misfit = NONE
    if passes:
        # The last data step is taken in two halves, which keeps its misfit at no extra cost.
        project, step = passes[-1]
        x = recorded(project(w).buffer)
        misfit = builder.misfit(x)
        step_along(misfit, x, step)
    return stages[-1][1](w).buffer, misfit


def _back(builder: ProgramBuilder, preconditioner: Linear | None) -> LinearMap:
    """P. A dense one is held transposed, as `DATA_STEP` holds it, so that it is stored once."""
    return as_map(builder.matrix if preconditioner is None else preconditioner.T).T


def _first_iterate(builder: ProgramBuilder, start: Start) -> int:
    pixels = builder.matrix.shape[1]
    if isinstance(start, tuple):
        x0 = affine(dense(readings(builder), start[0]), shift=start[1])
        return emit(builder, x0)[0].buffer
    if start == "zero":
        return builder.compute(Op.MAP, pixels)
    return builder.apply(_back(builder, None), builder.readings)
