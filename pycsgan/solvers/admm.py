"""ADMM with a projector in place of the proximal map."""

from typing import Any

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators import Operator
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import Diagonal, chain
from pycsgan.operators.storage import as_sensor, squared_norm
from pycsgan.runtime.program import NONE, Activation, Op, Program, Status
from pycsgan.solvers.priors import NetworkPrior, Prior

# The limits below are on squared norms. An image's own is estimated from A⁺y, as if the unmeasured
# directions held as much as the measured ones.
# The result may exceed that estimate this much: ten times in amplitude.
_MOST_GROWTH = 100
# A settling iteration's last move is far smaller than the image. Even a first one is below this.
_MOST_MOVEMENT = 2
# A result that leaves this share of the readings unexplained is out of the projector's range.
_MOST_UNEXPLAINED = 0.5
# On a dark frame all that counts is what the projector makes of nothing, with this margin.
_BLANK_MARGIN = 4
_LARGEST_LIMIT = 1e30

_SMOOTH_WAVES = 3  # On each axis.
_LEAST_SHARE = 0.03


def default_rho(operator: Operator) -> float:
    """The operator's scale, times the share of a smooth image's energy that it measures.

    A small rho holds z to the readings, which random patterns need. Where the sensor sees most of
    what the projector keeps, as masks and down-sampling do, it makes trained projectors unstable.
    """
    grid = Grid.of(operator.image_shape)
    rows, columns = (
        np.cos(np.pi * np.outer(np.arange(min(_SMOOTH_WAVES, side)), np.arange(side) + 0.5) / side)
        for side in (grid.height, grid.width)
    )
    waves = [np.outer(row, column)[:, :, None] for row in rows for column in columns]
    # The constant is left out, since 0/1 patterns measure it whole however few they are.
    probes = (np.broadcast_to(wave, grid.axes).reshape(1, -1) for wave in waves[1:] or waves)
    shares = [np.square(operator.factors.right.apply(x)).sum() / np.square(x).sum() for x in probes]
    return operator.scale * max(float(np.mean(shares)), _LEAST_SHARE)


def build_admm(
    prior: Prior, operator: Operator, *, rho: float, iterations: int, tolerance: float
) -> Program:
    """The program that starts from u = 0 and z = A⁺y, repeats these updates, and returns z::

    x = P(z - u)
    z = argmin |y - A z|² + rho |x + u - z|²
    u = u + x - z
    """
    shape, pixels = operator.image_shape, operator.shape[1]
    builder = ProgramBuilder(as_sensor(operator, shape), shape)

    # With A = U S Vᵀ and D = S / sqrt(S² + rho), the z-update of w is w + Bᵀ (c - B w), where
    # B = D Vᵀ and c = D S⁻¹ Uᵀ y. Nothing there is ill-conditioned, or in the units of A.
    left, values, right = vars(operator.factors).values()
    damping = values / np.sqrt(values**2 + rho)
    basis = chain(right, Diagonal(damping))
    target = builder.apply(chain(left, Diagonal(damping / values)), builder.readings)
    undamped = builder.apply(Diagonal(damping**-2), target)
    start = builder.apply(basis.T, undamped)

    def difference(first: int, second: int) -> int:
        return builder.compute(Op.MAP, pixels, second, scale=-1, addend=first)

    z = builder.write(Op.MAP, builder.buffer(pixels), start)
    u = builder.write(Op.MAP, builder.buffer(pixels))
    zero, allowed = builder.compute(Op.MAP, 1), min(pixels * tolerance**2, _LARGEST_LIMIT)
    # By how much the last pass's squared movement exceeded what the tolerance allows.
    excess = builder.write(Op.MAP, builder.buffer(1), bias=[1.0])
    builder.write(Op.SNAPSHOT, src=z)
    with builder.repeat(iterations, excess if tolerance else NONE):
        x, note = prior.write(builder, difference(z, u), rho)
        w = builder.compute(Op.MAP, pixels, x, addend=u)
        new_z = builder.data_step(builder.buffer(pixels), w, basis, basis.T, target)
        gap = builder.compute(Op.SUM_SQUARES, 1, difference(x, new_z), bias=[-allowed])
        new_excess = builder.compute(Op.SUM_SQUARES, 1, difference(new_z, z), addend=gap)
        # A settled frame stays as it is, so no result depends on the rest of its batch.
        for variable, value in ((u, difference(w, new_z)), (z, new_z), (excess, new_excess)):
            if tolerance:
                builder.write(Op.SELECT, variable, value, aux=(zero, excess))
            else:
                builder.write(Op.MAP, variable, value)
        builder.write(Op.SNAPSHOT, src=z)

    residual = builder.compute(Op.SUM_SQUARES, 1, builder.misfit(z))
    # With the wavelet prior the problem is convex, and ADMM converges for every rho.
    if isinstance(prior, NetworkPrior):
        power = _BLANK_MARGIN * prior.blank_power()
        spread = pixels / len(values)

        def flag(status: Status, value: int, reference: int, share: float, floor: float) -> None:
            limit = {"scale": share, "bias": [min(floor, _LARGEST_LIMIT)]}
            bound = builder.compute(Op.SUM_SQUARES, 1, reference, **limit)
            builder.write(Op.FLAG, src=value, aux=[bound], count=status)

        # Unmeasured pixels may drift by a blank image on each pass without diverging.
        energy, drift = builder.compute(Op.SUM_SQUARES, 1, z), pixels * power * iterations**2
        flag(Status.DIVERGED, energy, start, _MOST_GROWTH * spread, drift)
        flag(Status.DIVERGED, excess, start, _MOST_MOVEMENT * spread, pixels * power)
        blank = power * squared_norm(operator)
        flag(Status.UNUSUAL, residual, builder.readings, _MOST_UNEXPLAINED, blank)

    metadata: dict[str, Any] = {
        "solver": "admm",
        "rho": rho,
        "default_rho": default_rho(operator),
        "scale": operator.scale,
        "iterations": iterations,
        "tolerance": tolerance,
        "projector": note,
    }
    norm = builder.compute(Op.MAP, 1, residual, activation=Activation.SQRT)
    return builder.finish(z, norm, metadata)
