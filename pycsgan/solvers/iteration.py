"""The outer loop that NPGD, PGD and their hybrid share: a data step, then a projection."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import numpy as np
from torch import nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node, affine, dense, leaf
from pycsgan.lowering.network import Network, lower
from pycsgan.runtime.program import NONE, Op

Start = str | tuple[np.ndarray, np.ndarray]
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
    if axes not in ([size for size in wanted if size > 1], [builder.matrix.shape[1]]):
        raise ValueError(f"the generated images must have shape (B, *{wanted}); got (B, *{got})")
    return network


def network_projection(builder: ProgramBuilder, network: Network) -> Projection:
    return lambda w: emit(builder, network(w, readings(builder)))[0]


def data_step(
    builder: ProgramBuilder, dst: int, x: int, step: float, preconditioner: np.ndarray | None
) -> int:
    """Writes `x + step * P (y - A x)` to `dst`. P is A^T unless it is given, as (n, m)."""
    if step == 0:
        return builder.write(Op.MAP, dst, x)
    table = builder.matrix if preconditioner is None else preconditioner.T
    operands = {"aux": [builder.readings], "weight": builder.matrix, "table": table}
    return builder.write(Op.DATA_STEP, dst, x, scale=step, **operands)


def iterate(
    builder: ProgramBuilder,
    stages: Sequence[tuple[float, Projection]],
    start: Start,
    preconditioner: np.ndarray | None = None,
) -> tuple[int, int]:
    """Runs `x = project(x + step * P (y - A x))` for each (step, project) of `stages`.

    Gives the buffers of the last iterate, whose snapshot is left to the caller, and of the
    projected one before it, if any. Equal stages in a row become a loop.
    """
    pixels = builder.matrix.shape[1]
    w = leaf(pixels, builder.buffer(pixels))
    x0 = _first_iterate(builder, start)
    builder.write(Op.SNAPSHOT, src=x0)
    if start == "zero":
        table = builder.matrix if preconditioner is None else preconditioner.T
        scale = stages[0][0]
        builder.write(Op.DENSE_TRANSPOSED, w.buffer, builder.readings, weight=table, scale=scale)
    else:
        data_step(builder, w.buffer, x0, stages[0][0], preconditioner)

    # The loop runs from projection to data step, so that neither end does a step for nothing.
    previous = NONE
    passes = [(project, step) for (_, project), (step, _) in pairwise(stages)]
    for (project, step), run in groupby(passes):
        with builder.repeat(len(list(run))):
            previous = project(w).buffer
            builder.write(Op.SNAPSHOT, src=previous)
            data_step(builder, w.buffer, previous, step, preconditioner)
    return stages[-1][1](w).buffer, previous


def _first_iterate(builder: ProgramBuilder, start: Start) -> int:
    pixels = builder.matrix.shape[1]
    if isinstance(start, tuple):
        x0 = affine(dense(readings(builder), start[0]), shift=start[1])
        return emit(builder, x0)[0].buffer
    if start == "zero":
        return builder.compute(Op.MAP, pixels)
    return builder.compute(Op.DENSE_TRANSPOSED, pixels, builder.readings, weight=builder.matrix)
