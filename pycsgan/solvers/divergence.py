"""Flags the frames on which an iteration went wrong, even where tanh or clipping bounds it."""

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.network import Network
from pycsgan.runtime.program import NONE, Activation, Op, Status

# An iteration has not settled if its last move is more than _MOVE times the image's distance from
# the blank one (which makes the test blind to an offset in the pixels), with _FLOOR times the
# blank image's norm allowed on top. It must then leave at most _UNEXPLAINED of that image's misfit.
_MOVE = 0.5
_FLOOR = 0.1
_UNEXPLAINED = 0.7


def blank_image(network: Network, input: np.ndarray | float = 0.0) -> np.ndarray:
    """What `network` makes of `input` when every reading is zero."""
    inputs = np.full((1, network.input.size), input, np.float64)
    return network.evaluate(inputs, np.zeros((1, network.readings.size))).ravel()


def checked_residual(
    builder: ProgramBuilder, image: int, previous: int, blank: np.ndarray, usual: float = 0.0
) -> int:
    """The buffer of |y - A image|, with `Status.DIVERGED` raised where that is too large.

    `previous` is the iterate before `image`, or `NONE`. `blank` is an image that the solver can
    give without looking at y. Its own residual is at most sqrt(2 |y|^2 + 2 |A blank|^2), so a
    residual above that is worse than not having iterated at all. A squared residual up to `usual`
    is never flagged.
    """
    matrix, y = builder.matrix, builder.readings
    blank_readings = matrix @ blank
    # |A blank| can be small by chance, where images of the same norm around it have larger ones.
    energy = max(blank_readings @ blank_readings, np.vdot(matrix, matrix) * np.mean(blank**2))
    limit = builder.buffer(1)
    builder.write(
        Op.SUM_SQUARES, limit, y, scale=2, bias=[2 * energy + usual], activation=Activation.SQRT
    )
    if previous != NONE:
        move = builder.norm(builder.compute(Op.MAP, blank.size, previous, scale=-1, addend=image))
        allowed = builder.norm(
            builder.compute(Op.MAP, blank.size, image, bias=-blank),
            scale=_MOVE**2,
            bias=[_FLOOR**2 * (blank @ blank)],
        )
        blank_misfit = builder.compute(Op.MAP, len(matrix), y, bias=-blank_readings)
        stricter = builder.norm(blank_misfit, scale=_UNEXPLAINED**2, bias=[usual])
        builder.write(Op.SELECT, limit, stricter, aux=(allowed, move))
    residual = builder.norm(builder.misfit(image))
    builder.write(Op.FLAG, src=residual, aux=[limit], count=Status.DIVERGED)
    return residual
