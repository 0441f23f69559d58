"""Flags the frames that do not fit a trained decoder, with limits set on held-out images.

A frame is unusual if its whitened readings are far from the mean; if the last projected image
leaves a misfit that is large for the readings' contrast; or if that contrast is very low. The
misfit does most of the work: noise leaves a small share of a frame unexplained, and a wrong
matrix or a slipped sample leaves most of it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.interpreter import Interpreter
from pycsgan.operators.maps import Diagonal
from pycsgan.runtime.program import Op, Status
from pycsgan.solvers.iteration import readings
from pycsgan.solvers.unusual import flag_above
from pycsgan.training.noise import contrast
from pycsgan.training.unrolled import UnrolledRecipe

_USUAL_SHARE = 0.998
# These three are shares of the mean contrast. A dim frame's misfit is judged as if it had the
# first more; a misfit or a contrast below the others may be only rounding.
_DIM_ALLOWANCE, _LEAST_MISFIT, _LEAST_CONTRAST = 0.1, 1e-4, 1e-9
# Few held-out images get several draws of noise each.
_FRAMES_WANTED, _MOST_DRAWS = 128, 4
_IMAGES_WANTED, _MOST_VALUES = 700, 2**22
_VALUES_AT_ONCE = 2**18


class TrustChecks:
    """Make it before the solver's instructions are written, and call `finish` after them."""

    def __init__(self, builder: ProgramBuilder, recipe: UnrolledRecipe, training: Tensor) -> None:
        self._builder, self._recipe = builder, recipe
        # Training images fit too well to set a limit alone, but they show rarer kinds of image.
        wanted = min(_IMAGES_WANTED, _MOST_VALUES // training[0].numel())
        self._groups = [recipe.held_out, training[:wanted]][: 1 + (wanted > len(recipe.held_out))]
        typical = contrast(recipe.measure(self._groups[-1]).double()).mean().item()
        self._unit = max(typical, recipe.noise.tolerated**2)
        weight, bias = (part.numpy() for part in recipe.data.linear.standardiser)
        whitened = graph.dense(readings(builder), Diagonal(weight) if weight.ndim == 1 else weight)
        distance = graph.sum_squares(graph.affine(whitened, shift=bias))
        self._distance = emit(builder, distance)[0].buffer

    def finish(self, misfit: int) -> None:
        """Writes the checks. `misfit` is the buffer of `y - A x` for the last projected image."""
        builder, y, count = self._builder, self._builder.readings, len(self._builder.matrix)
        # Scaling comes before squaring, which small units would take out of float32's range.
        scale = (count * self._unit) ** -0.5
        scaled = builder.compute(Op.MAP, count, misfit, scale=scale)
        unexplained = builder.compute(Op.SUM_SQUARES, 1, scaled)
        farthest, most_unexplained, faintest = self._limits(unexplained)

        mean = builder.compute(Op.DENSE, 1, y, weight=np.full(count, -1 / count))
        centred = builder.compute(Op.GATHER, count, mean, table=[0] * count, addend=y)
        scaled = builder.compute(Op.MAP, count, centred, scale=scale)
        spread = builder.compute(Op.SUM_SQUARES, 1, scaled, bias=[_LEAST_CONTRAST])
        allowance = [most_unexplained * _DIM_ALLOWANCE]
        allowed = builder.compute(Op.MAP, 1, spread, scale=most_unexplained, bias=allowance)
        least = builder.compute(Op.MAP, 1, bias=[1 / faintest])
        flag_above(builder, self._distance, farthest)
        for value, limit in ((unexplained, allowed), (least, spread)):
            builder.write(Op.FLAG, src=value, aux=[limit], count=Status.UNUSUAL)

    def _limits(self, unexplained: int) -> list[float]:
        """For each check, a limit that holds under every kind of noise."""
        # The program so far gives the scores, so the limits are for exactly what will run.
        probe = replace(
            self._builder.program, shape=(1,), image=self._distance, residual=unexplained
        )
        run, limits = Interpreter(probe, torch.float32), []
        frames = max(1, _VALUES_AT_ONCE // self._builder.matrix.shape[1])
        for images, y in self._usual_readings():
            outcomes = [run(part) for part in y.split(frames)]
            distances = torch.cat([outcome.images[:, 0] for outcome in outcomes])
            misfits = torch.cat([outcome.residuals for outcome in outcomes])
            spread = contrast(y.double()) / self._unit + _LEAST_CONTRAST
            shares = (misfits / (spread + _DIM_ALLOWANCE)).clamp(min=_LEAST_MISFIT)
            limits.append([_limit(each, images) for each in (distances, shares, 1 / spread)])
        return [max(each) for each in zip(*limits, strict=True)]

    def _usual_readings(self) -> Iterator[tuple[int, Tensor]]:
        """Frames that are clean, at the tolerated noise, and at that share of their own power.

        Each set comes with the number of images behind it.
        """
        recipe = self._recipe
        for images in self._groups:
            clean = recipe.measure(images)
            yield len(images), clean
            draws = range(min(math.ceil(_FRAMES_WANTED / len(images)), _MOST_DRAWS))
            own = (contrast(clean.double()) / self._unit).float()[:, None]
            # A dim frame that such noise would drown cannot be told from a wrong one.
            even = (2 * own + _DIM_ALLOWANCE).clamp(max=1) if recipe.noise_aware else torch.ones(1)
            for share in (even, own):
                level = recipe.noise.tolerated * share.sqrt()
                noisy = [recipe.noisy_readings(images, level, seed) for seed in draws]
                yield len(images), torch.cat(noisy)


def _limit(scores: Tensor, images: int) -> float:
    """A score that new frames rarely pass.

    Few images show little of the tail, so the limit moves out by some deviations of the scores'
    logarithms: 3 for 6 images, 0.6 for 63, and 0.1 for 736.
    """
    logs = scores.double().clamp(min=1e-30).log()
    margin = 10 / images ** (2 / 3) * min(logs.std().item(), 1.0)
    # The last term is for scores that never vary, which rounding must not push over.
    return math.exp(logs.quantile(_USUAL_SHARE).item() + margin + 0.01)
