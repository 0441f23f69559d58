"""ADMM with a projector in place of the proximal map."""

from typing import Any, NamedTuple

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators import Operator
from pycsgan.operators.maps import Diagonal, chain
from pycsgan.operators.storage import as_sensor, squared_norm
from pycsgan.runtime.program import NONE, Activation, Op, Program, Status
from pycsgan.solvers.coverage import Coverage
from pycsgan.solvers.priors import NetworkPrior, Prior

# The limits below are on squared norms. An image's own is estimated from A⁺y, as if the unmeasured
# directions held as much as the measured ones.
# The result may exceed that estimate this much: ten times in amplitude.
_MOST_GROWTH = 100
# A settling iteration's last move is far smaller than the image. Even a first one is below this.
_MOST_MOVEMENT = 2
# A result that leaves this share of the readings unexplained is out of the projector's range.
_MOST_UNEXPLAINED = 0.5
# A result lies outside the training range by at most this share of its span, in root mean square.
# Faces reach 0.05; compressive readings that slip by one sample mostly give over 0.08.
_MOST_OVERSHOOT = 0.07
# On a dark frame all that counts is what the projector makes of nothing, with this margin.
_BLANK_MARGIN = 4
_LARGEST_LIMIT = 1e30

_RELATIVE_TOLERANCE = 1e-4
# The start leaves out directions that are this much weaker than usual, as the authors' inexact
# solve does. Under a blur they hold nothing but noise, amplified beyond a projector's reach.
_WEAKEST_START = 0.01


def build_admm(
    prior: Prior, operator: Operator, *, rho: float, iterations: int, tolerance: float | None
) -> Program:
    """The program that starts from u = 0 and z = A⁺y, repeats these updates, and returns z::

    x = P(z - u)
    z = argmin |y - A z|² + rho |x + u - z|²
    u = u + x - z

    `tolerance` is in the images' units. None stands for a small share of each frame's own size.
    """
    shape, pixels = operator.image_shape, operator.shape[1]
    builder = ProgramBuilder(as_sensor(operator, shape), shape)
    coverage = Coverage.of(operator)

    # With A = U S Vᵀ and D = S / sqrt(S² + rho), the z-update of w is w + Bᵀ (c - B w), where
    # B = D Vᵀ and c = D S⁻¹ Uᵀ y. Nothing there is ill-conditioned, or in the units of A.
    left, values, right = vars(operator.factors).values()
    damping = values / np.sqrt(values**2 + rho)
    basis = chain(right, Diagonal(damping))
    target = builder.apply(chain(left, Diagonal(damping / values)), builder.readings)
    strong = values**2 >= _WEAKEST_START**2 * coverage.scale
    undamped = builder.apply(Diagonal(strong / damping**2), target)
    start = builder.apply(basis.T, undamped)

    def difference(first: int, second: int) -> int:
        return builder.compute(Op.MAP, pixels, second, scale=-1, addend=first)

    # A warm frame keeps u, and starts from the previous z plus A⁺ of the change in the readings.
    z = builder.zeros(pixels)
    builder.recall(z, lambda result, _: difference(result, start))
    builder.write(Op.MAP, z, z, addend=start)
    u = builder.recall(builder.zeros(pixels))
    zero, stops = builder.compute(Op.MAP, 1), tolerance != 0
    # By how much the last pass's squared movement exceeded what the tolerance allows.
    excess = builder.write(Op.MAP, builder.buffer(1), bias=[1.0])
    builder.write(Op.SNAPSHOT, src=z)
    with builder.repeat(iterations, excess if stops else NONE):
        x, note = prior.write(builder, difference(z, u), rho, start)
        w = builder.compute(Op.MAP, pixels, x, addend=u)
        new_z = builder.data_step(builder.buffer(pixels), w, basis, basis.T, target)
        allowance: dict[str, Any]
        if tolerance is None:
            size = builder.compute(Op.SUM_SQUARES, 1, new_z, scale=-(_RELATIVE_TOLERANCE**2))
            allowance = {"addend": size}
        else:
            allowance = {"bias": [-min(pixels * tolerance * tolerance, _LARGEST_LIMIT)]}
        gap = builder.compute(Op.SUM_SQUARES, 1, difference(x, new_z), **allowance)
        new_excess = builder.compute(Op.SUM_SQUARES, 1, difference(new_z, z), addend=gap)
        # A settled frame stays as it is, so no result depends on the rest of its batch.
        for variable, value in ((u, difference(w, new_z)), (z, new_z), (excess, new_excess)):
            if stops:
                builder.write(Op.SELECT, variable, value, aux=(zero, excess))
            else:
                builder.write(Op.MAP, variable, value)
        builder.write(Op.SNAPSHOT, src=z)

    misfit = builder.misfit(z)
    residual = builder.compute(Op.SUM_SQUARES, 1, misfit)
    # With the wavelet prior the problem is convex, and ADMM converges for every rho.
    if isinstance(prior, NetworkPrior):
        ending = _Ending(start, z, excess, residual)
        _flag_failures(builder, prior, operator, coverage, iterations, ending)

    metadata: dict[str, Any] = {
        "solver": "admm",
        "rho": rho,
        "default_rho": coverage.rho,
        "scale": coverage.scale,
        "iterations": iterations,
        "default_iterations": coverage.passes(prior.compact),
        "tolerance": tolerance,
        "projector": note,
    }
    norm = builder.compute(Op.MAP, 1, residual, activation=Activation.SQRT)
    return builder.finish(z, norm, metadata, misfit=misfit)


class _Ending(NamedTuple):
    """The buffers by which a frame is judged."""

    start: int
    z: int
    excess: int
    squared_residual: int


def _flag_failures(
    builder: ProgramBuilder,
    prior: NetworkPrior,
    operator: Operator,
    coverage: Coverage,
    iterations: int,
    ending: _Ending,
) -> None:
    (start, z, excess, residual), pixels = ending, operator.shape[1]
    power = _BLANK_MARGIN * prior.blank_power()
    spread = pixels / len(operator.factors.values)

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
    if coverage.coarse:
        # In so few passes z stays near the readings, however far the projector is from them.
        flag(Status.UNUSUAL, excess, z, _MOST_UNEXPLAINED, pixels * power)
    if prior.pixels is not None:
        low, high = prior.pixels
        relu = Activation.RELU
        above = builder.compute(Op.MAP, pixels, z, bias=[-high], activation=relu)
        outside = builder.compute(
            Op.MAP, pixels, z, scale=-1, bias=[low], activation=relu, residual=above
        )
        overshoot = builder.compute(Op.SUM_SQUARES, 1, outside)
        flag(
            Status.UNUSUAL,
            overshoot,
            builder.compute(Op.MAP, 1),
            1,
            pixels * (_MOST_OVERSHOOT * (high - low)) ** 2,
        )
