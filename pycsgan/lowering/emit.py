"""Graphs into instructions."""

import math
from collections.abc import Sequence

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.graph import (
    LINKS,
    Node,
    gather,
    leaf,
    repeating_part,
    substitute,
    topological,
)
from pycsgan.lowering.simplify import simplify
from pycsgan.runtime.program import NONE, Op, Program


def emit(builder: ProgramBuilder, *outputs: Node) -> list[Node]:
    """Simplifies `outputs` together and writes them. Gives the leaves that hold their values."""
    # A bare leaf is copied, since the caller may go on to overwrite its buffer.
    simple = [
        Node(Op.MAP, node.size, node) if node.op is None else node for node in simplify(outputs)
    ]
    buffers = _write(builder, simple)
    return [leaf(node.size, buffers[node], varies=node.varies) for node in simple]


def program_of(output: Node, inputs: Sequence[Node]) -> Program:
    """Computes `output` as its image, with float64 weights, from the leaves `inputs` joined."""
    ends = np.cumsum([node.size for node in inputs])
    builder = ProgramBuilder(np.zeros((ends[-1], 1)), (output.size,), np.float64)
    frame = leaf(int(ends[-1]), builder.readings)
    tables = np.split(np.arange(frame.size), ends[:-1])
    slices = {node: gather(frame, table) for node, table in zip(inputs, tables, strict=True)}
    (output,) = substitute([output], slices)
    builder.program.image = _write(builder, [output])[output]
    builder.program.residual = builder.compute(Op.MAP, 1)
    return builder.program


def _write(builder: ProgramBuilder, outputs: list[Node]) -> dict[Node | None, int]:
    buffers: dict[Node | None, int] = {None: NONE}
    for node in topological(outputs):
        if node.op is None:
            buffers[node] = node.buffer
            continue
        links = {link: buffers[getattr(node, link)] for link in LINKS}
        bias = node.bias
        if bias is not None and node.op in (
            Op.CONV,
            Op.CONV_TRANSPOSED,
            Op.RESAMPLE,
            Op.CHANNELWISE,
        ):
            bias = repeating_part(bias, node.geometry.dst_shape[2])
            if bias is None:
                links["addend"] = builder.compute(
                    Op.MAP, node.size, links["addend"], bias=node.bias
                )
        elif node.op not in (Op.DENSE, Op.DENSE_TRANSPOSED):
            bias = _shortest(bias)
        buffers[node] = builder.compute(
            node.op,
            node.size,
            weight=_shortest(node.weight) if node.op == Op.MAP else node.weight,
            table=node.table,
            geometry=node.geometry,
            scale=node.scale,
            bias=bias,
            activation=node.activation,
            alpha=node.alpha,
            **links,
        )
    return buffers


def _shortest(values: np.ndarray | None) -> np.ndarray | None:
    """The shortest pattern that `values` repeat."""
    if values is None:
        return None
    small = [period for period in range(1, math.isqrt(values.size) + 1) if not values.size % period]
    periods = small + [values.size // period for period in reversed(small)]
    patterns = (repeating_part(values, period) for period in periods)
    return next((pattern for pattern in patterns if pattern is not None), values)
