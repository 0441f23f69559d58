"""Flags the frames on which an iteration went wrong, even where tanh or clipping bounds it.

All but the residual itself is arithmetic on m readings. Residuals below are squared.
"""

from typing import Any

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.network import Network
from pycsgan.operators.storage import Sensor, squared_norm
from pycsgan.runtime.program import NONE, Activation, Op, Program, Status

# Too long a step overshoots, so the misfit swings round: |r - r'|^2 > _SWING (|r|^2 + |r'|^2),
# which for equal lengths is an angle above 73 degrees. A settling iteration keeps its direction.
_SWING = 0.7
# A swing is harmless if it dies away, leaving at most these shares of the residual before it and
# of the blank image's.
_KEPT_OF_PREVIOUS = 0.15
_KEPT_OF_BLANK = 0.05
# With no swing, the limit is _ALLOWANCE (|y|^2 + |A blank|^2), twice the most that a blank image
# leaves. On a dark frame the iterates drift as repeated projections do, so that much more is
# allowed as long as the residual has stopped growing.
_ALLOWANCE = 4
_GROWTH = 1.2
_MOST_DRIFT_STEPS = 32
_MOST_ENERGY = 1e30
# Far beyond the stable step, a frame can stick at a saturated image and show no swing. There only
# frames that leave at most this share of the blank image's residual are believed.
_KEPT_IF_UNSTABLE = 1 / 3
_GAIN_PROBES = 8


def blank_image(network: Network, input: np.ndarray) -> np.ndarray:
    """What `network` makes of `input` when every reading is zero."""
    return network.in_the_dark(input.reshape(1, -1)).ravel()


def drifting_blanks(projector: Network, iterations: int) -> list[np.ndarray]:
    """A zero image projected once, twice and so on, when every reading is zero."""
    images = [np.zeros(projector.input.size)]
    for _ in range(min(iterations, _MOST_DRIFT_STEPS)):
        images.append(blank_image(projector, images[-1]))
    return images[1:]


def is_unstable(step: float, matrix: Sensor, network: Network) -> bool:
    """Whether a data step lengthens a typical difference d between the network's images.

    Along d it leaves (1 - step |A d|^2 / |d|^2) d, and an exact projection would keep that.
    """
    inputs = np.random.default_rng(0).standard_normal((_GAIN_PROBES, network.input.size))
    differences = np.diff(network.in_the_dark(inputs), axis=0)
    return bool(step * np.square(differences @ matrix.T).sum() > 2 * np.square(differences).sum())


def finish_checked(
    builder: ProgramBuilder,
    image: int,
    earlier: int,
    blanks: list[np.ndarray],
    metadata: dict[str, Any] | None,
    *,
    unstable: bool = False,
) -> Program:
    """The program that returns `image`, and `Status.DIVERGED` where |y - A image| is too large.

    Args:
        earlier: The buffer of y - A x for the iterate before `image`, or `NONE`.
        blanks: An image that the solver can give without looking at y, and any that it drifts to.
        unstable: What `is_unstable` says of the step.
    """
    builder.write(Op.SNAPSHOT, src=image)
    matrix, y, count = builder.matrix, builder.readings, len(builder.matrix)
    blank_readings = matrix @ blanks[0]
    # |A blank| can be small by chance, where other images of that norm have larger readings.
    typical = squared_norm(matrix) * np.square(blanks).mean(1)
    energies = np.fmin(
        np.maximum(np.square(np.array(blanks) @ matrix.T).sum(1), typical), _MOST_ENERGY
    )
    misfit = builder.misfit(image)
    residual = builder.compute(Op.SUM_SQUARES, 1, misfit)
    floor = [_ALLOWANCE * energies[0]]
    limit = builder.write(Op.SUM_SQUARES, builder.buffer(1), y, scale=_ALLOWANCE, bias=floor)

    def share_of_blank(share: float) -> int:
        blank_misfit = builder.compute(Op.MAP, count, y, bias=-blank_readings)
        return builder.compute(Op.SUM_SQUARES, 1, blank_misfit, scale=share)

    if earlier != NONE:
        previous = builder.compute(Op.SUM_SQUARES, 1, earlier)
        drift = builder.write(Op.MAP, builder.buffer(1), bias=[_ALLOWANCE * energies.max()])
        grown = builder.compute(Op.MAP, 1, previous, scale=_GROWTH)
        builder.write(Op.SELECT, drift, grown, aux=(grown, drift))
        builder.write(Op.MAP, limit, drift, addend=limit)

        change = builder.compute(Op.MAP, count, earlier, scale=-1, addend=misfit)
        swing = builder.compute(Op.SUM_SQUARES, 1, change, scale=1 / _SWING)
        calm = builder.compute(Op.MAP, 1, previous, addend=residual)
        share = share_of_blank(_KEPT_OF_BLANK)
        stricter = builder.compute(Op.MAP, 1, previous, scale=_KEPT_OF_PREVIOUS, addend=share)
        builder.write(Op.SELECT, limit, stricter, aux=(calm, swing))
    if unstable:
        most = share_of_blank(_KEPT_IF_UNSTABLE)
        builder.write(Op.FLAG, src=residual, aux=[most], count=Status.DIVERGED)
    builder.write(Op.FLAG, src=residual, aux=[limit], count=Status.DIVERGED)
    norm = builder.compute(Op.MAP, 1, residual, activation=Activation.SQRT)
    return builder.finish(image, norm, metadata, misfit=misfit)
