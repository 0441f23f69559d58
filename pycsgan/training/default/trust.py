"""Flags the frames that do not fit a trained decoder, with limits set on held-out images.

A frame is unusual if the last projected image leaves a misfit that is large for the readings'
contrast. Noise leaves a small share of a frame unexplained, and a wrong matrix or a slipped sample
leaves most of it. Wrong gains and signs are caught by the whitened distance from the mean, by a
contrast that is too low, and by the readings' component along the mean: their brightness.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.interpreter import Interpreter
from pycsgan.operators.maps import Diagonal
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import NONE, Op, Status
from pycsgan.solvers.iteration import readings
from pycsgan.solvers.unusual import flag_above
from pycsgan.training.default.problem import Problem
from pycsgan.training.limits import usual_limit
from pycsgan.training.noise import contrast

# Shares of the mean contrast. A dim frame's misfit is judged as if it had one of the allowances
# more, and a misfit or a contrast below the least may be only rounding.
_DIM_ALLOWANCES, _LEAST_MISFIT, _LEAST_CONTRAST = (0.3, 0.1, 0.03), 1e-4, 1e-9
_NOISE_IN_THE_DARK = 0.03  # The share of the tolerated noise's power that even a blank frame has.
_LEAST_BRIGHTNESS = 0.02  # Of the typical one. Below this its sign means nothing.
# Few held-out images get several draws of noise each.
_FRAMES_WANTED, _VALUES_WANTED, _MOST_DRAWS = 128, 2**19, 4
_IMAGES_WANTED, _MOST_VALUES = 700, 2**22
_PROBE_TOLERANCE = 0.9


@dataclass(frozen=True)
class _Scores:
    """What the checks measure, for each of some frames that came from so many `images`."""

    images: int
    distance: Tensor
    misfit: Tensor
    contrast: Tensor
    brightness: Tensor

    def unexplained(self, allowance: float) -> Tensor:
        return (self.misfit / (self.contrast + allowance)).clamp(min=_LEAST_MISFIT)

    def limit(self, values: Tensor) -> float:
        return usual_limit(values, self.images)


class TrustChecks:
    """The checks for the solver that `builder` holds, calibrated on the problem's images."""

    def __init__(self, builder: ProgramBuilder, problem: Problem, training: Tensor) -> None:
        self._builder, self._problem = builder, problem
        # Training images fit too well to set a limit alone, but they show rarer kinds of image.
        wanted = min(_IMAGES_WANTED, _MOST_VALUES // training[0].numel())
        self._groups = [problem.held_out, training[:wanted]][: 1 + (wanted > len(problem.held_out))]
        self._sample = problem.measure(self._groups[-1])
        y = self._sample.double()
        self._unit = max(contrast(y).mean().item(), problem.noise.tolerated**2)
        mean = y.mean(0)
        self._brightness = mean / (y @ mean).square().mean().sqrt() if mean.any() else mean
        # `evaluation.usual` reads the whitening back from the check on this distance.
        weight, bias = (part.numpy() for part in problem.data.linear.standardiser)
        whitened = graph.dense(readings(builder), Diagonal(weight) if weight.ndim == 1 else weight)
        distance = graph.sum_squares(graph.affine(whitened, shift=bias))
        self._distance = emit(builder, distance)[0].buffer

    def write(self, misfit: int) -> None:
        """`misfit` is the buffer of `y - A x` for the last projected image."""
        builder, y, count = self._builder, self._builder.readings, len(self._builder.matrix)
        unexplained = self._mean_square(misfit)
        run = self._probe(unexplained)
        usual = [self._score(run, *frames) for frames in self._usual_readings()]
        slipped = self._score(run, len(self._sample), self._sample.roll(1, 1))

        def most_unexplained(allowance: float) -> float:
            return max(each.limit(each.unexplained(allowance)) for each in usual)

        def slips_caught(allowance: float) -> int:
            return int((slipped.unexplained(allowance) > most_unexplained(allowance)).sum())

        allowance = max(_DIM_ALLOWANCES, key=slips_caught)
        share = most_unexplained(allowance)
        mean = builder.compute(Op.DENSE, 1, y, weight=np.full(count, -1 / count))
        centred = builder.compute(Op.GATHER, count, mean, table=[0] * count, addend=y)
        spread = self._mean_square(centred, _LEAST_CONTRAST)
        allowed = builder.compute(Op.MAP, 1, spread, scale=share, bias=[share * allowance])
        faintest = 1 / max(each.limit(1 / each.contrast) for each in usual)
        least = builder.compute(Op.MAP, 1, bias=[faintest])
        for value, limit in ((unexplained, allowed), (least, spread)):
            builder.write(Op.FLAG, src=value, aux=[limit], count=Status.UNUSUAL)

        flag_above(builder, self._distance, max(each.limit(each.distance) for each in usual))
        for sign in (1, -1):
            value = builder.compute(Op.DENSE, 1, y, weight=self._brightness.numpy(), scale=sign)
            most = (e.limit((sign * e.brightness).clamp(min=_LEAST_BRIGHTNESS)) for e in usual)
            flag_above(builder, value, max(most))

    def _mean_square(self, values: int, floor: float = 0.0) -> int:
        """In units of the mean contrast. Scaling first keeps the squares within float32."""
        builder, count = self._builder, len(self._builder.matrix)
        scaled = builder.compute(Op.MAP, count, values, scale=(count * self._unit) ** -0.5)
        return builder.compute(Op.SUM_SQUARES, 1, scaled, bias=[floor])

    def _probe(self, unexplained: int) -> Decoder:
        """The program so far, giving the scores, so that the limits are for just what will run."""
        program, frame = self._builder.program, self._sample[:1]
        cold = [step for step in program.instructions if step.op not in (Op.SNAPSHOT, Op.RECALL)]
        probe = replace(program, shape=(1,), instructions=cold, matrix=NONE)
        probe.image, probe.residual = self._distance, unexplained
        # Every program needs a test frame. The finished one's is chosen with more care.
        distance = Interpreter(probe, torch.float32)(frame).images
        probe.constants = [*program.constants, frame.numpy(), distance.numpy()]
        probe.test_readings, probe.test_image = len(program.constants), len(program.constants) + 1
        probe.test_tolerance = _PROBE_TOLERANCE
        return Decoder.from_program(probe, threads=torch.get_num_threads())

    def _score(self, run: Decoder, images: int, y: Tensor) -> _Scores:
        result = run.decode(y.numpy())
        return _Scores(
            images,
            distance=torch.from_numpy(result.image[:, 0]),
            misfit=torch.from_numpy(result.residual),
            contrast=contrast(y.double()) / self._unit + _LEAST_CONTRAST,
            brightness=y.double() @ self._brightness,
        )

    def _usual_readings(self) -> Iterator[tuple[int, Tensor]]:
        """Frames that are clean, at the tolerated noise, and at that share of their own power.

        Each set comes with the number of images behind it.
        """
        problem = self._problem
        for images in self._groups:
            clean = problem.measure(images)
            yield len(images), clean
            wanted = min(_FRAMES_WANTED / len(images), _VALUES_WANTED / images.numel(), _MOST_DRAWS)
            draws = range(math.ceil(wanted))
            own = (contrast(clean.double()) / self._unit).float()[:, None]
            # A dim frame that such noise would drown cannot be told from a wrong one.
            dimmed = (2 * own + _NOISE_IN_THE_DARK).clamp(max=1)
            for share in (dimmed if problem.noise_aware else torch.ones(1), own):
                level = problem.noise.tolerated * share.sqrt()
                noisy = [problem.noisy_readings(images, level, seed) for seed in draws]
                yield len(images), torch.cat(noisy)
