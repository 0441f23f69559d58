"""From a trained default recipe to a program, with its checks calibrated on held-out images."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict

import torch
from torch import Tensor

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Op, Program
from pycsgan.training.default.iteration_writer import IterationWriter
from pycsgan.training.default.iterations import Iterations
from pycsgan.training.default.problem import Problem
from pycsgan.training.default.steps import NoiseAwareSteps
from pycsgan.training.default.trust import TrustChecks
from pycsgan.training.noise import contrast

_ROUNDING = 1e-9  # A share of the images' variance that float32 alone may get wrong.
_CHECKED_POWERS = (1, 0.3, 0.1, 0.01)  # Shares of the tolerated noise: about 10, 15, 20 and 30 dB.
_MOST_HALVINGS = 30


def export_program(
    problem: Problem,
    trained: Iterations,
    sensor: Sensor,
    training: Tensor,
    facts: Mapping[str, object],
) -> Program:
    """Build the trained program, or the linear estimate's if training did not clearly beat it."""
    safe = _confine_to_noise_it_beats(problem, trained)
    y = problem.noisy_readings(problem.held_out, problem.noise.usual)
    linear_errors, errors = problem.comparison(trained, y)
    model = trained if safe and _beats_linear(linear_errors - errors) else None
    if model is None:
        warnings.warn(
            "training did not beat the linear estimate on held-out images, so the decoder is the "
            "linear estimate; more images or a longer run may do better",
            stacklevel=4,
        )
    builder = ProgramBuilder(sensor, problem.shape)
    if model is None:
        image = problem.data.write_start(builder)
        builder.write(Op.SNAPSHOT, src=image)
        misfit = builder.misfit(image)
    else:
        image, misfit = IterationWriter(builder, model, problem.data).write()
    builder.write(Op.SNAPSHOT, src=image)
    TrustChecks(builder, problem, training).write(misfit)
    linear_mse, mse = (e.mean().item() * problem.deviation**2 for e in (linear_errors, errors))
    metadata = {
        "solver": "npgd",
        "iterations": 0 if model is None else len(model.steps),
        **facts,
        "method": "linear" if model is None else "unrolled",
        "validation_mse": linear_mse if model is None else mse,
        "linear_validation_mse": linear_mse,
    }
    if model is not None:
        metadata["architecture"] = asdict(model.networks.architecture)
    return builder.finish(image, metadata=metadata)


def _confine_to_noise_it_beats(problem: Problem, model: Iterations) -> bool:
    """Leave ever quieter frames to the linear estimate, until `model` loses at no tolerated level.

    Noisy frames are rare in training, so a short run learns the clean ones first. Returns whether
    any such limit does it.
    """
    steps, images = problem.data, problem.held_out
    if not isinstance(steps, NoiseAwareSteps):
        return True
    # Noise may be the same for every frame, or follow each one's own contrast.
    own = contrast(problem.measure(images).double())[:, None]
    shares = (torch.ones(1), (own / own.mean()).nan_to_num().float())
    levels = [problem.noise.tolerated * (p * s).sqrt() for p in _CHECKED_POWERS for s in shares]
    levels.append(torch.zeros(1))

    def trial(level: Tensor) -> Tensor:
        y = problem.noisy_readings(images, level)
        linear_errors, errors = problem.comparison(model, y)
        return torch.stack([errors - linear_errors, steps.loudness(y)])

    losses, loudness = torch.stack([trial(level) for level in levels], 1)
    for _ in range(_MOST_HALVINGS):
        if (losses * (loudness <= steps.loudest)).mean(1).max() <= _ROUNDING:
            return True
        steps.loudest /= 2
    return False


def _beats_linear(gains: Tensor) -> bool:
    """Whether these gains over the linear estimate, one for each held-out image, are real."""
    # The best of many validations on a few images can win by luck, so ask for a standard error.
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)
