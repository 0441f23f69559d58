"""Flags readings that a decoder was not made for."""

import numpy as np

from pycsgan.lowering import graph
from pycsgan.lowering.bounds import magnitude_bound
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.network import Network
from pycsgan.runtime.program import Op, Status
from pycsgan.solvers.arguments import largest_gain
from pycsgan.solvers.iteration import readings

Usual = tuple[np.ndarray, np.ndarray, float]
"""(W, b, limit): for readings like the training data's, |W y + b|^2 is within the limit."""

# Three times the largest norm: room for noise ten times as strong as a typical image's readings.
_ROOM = 9


def flag_unusual_readings(
    builder: ProgramBuilder, generator: Network, usual: Usual | None = None
) -> None:
    """Flags readings that are not `usual`, or without that, far beyond all of `generator`'s images.

    The divergence test misses those: a tanh saturates, and the iteration settles at once.
    """
    y = readings(builder)
    if usual is None:
        brightest = float(np.square(magnitude_bound(generator.output)).sum())
        limit = _ROOM * largest_gain(builder.matrix) * brightest
    else:
        weight, bias, limit = usual
        y = graph.affine(graph.dense(y, weight), shift=bias)
    if limit < float(np.finfo(np.float32).max):
        flag_above(builder, emit(builder, graph.sum_squares(y))[0].buffer, limit)


def flag_above(builder: ProgramBuilder, value: int, limit: float) -> None:
    """Raises `Status.UNUSUAL` where the number in buffer `value` is above `limit`."""
    bound = builder.compute(Op.MAP, 1, bias=[float(limit)])
    builder.write(Op.FLAG, src=value, aux=[bound], count=Status.UNUSUAL)
