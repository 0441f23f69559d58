"""From a trained default recipe to a program, with its checks calibrated on held-out images."""

import math
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Op, Program
from pycsgan.solvers.iteration import lower_to_images, network_projection
from pycsgan.training.noise import contrast
from pycsgan.training.steps import NoiseAwareSteps
from pycsgan.training.trust import TrustChecks
from pycsgan.training.unrolled import Iterations, UnrolledRecipe

_ROUNDING = 1e-9  # A share of the images' variance that float32 alone may get wrong.
_CHECKED_POWERS = (1, 0.3, 0.1, 0.01)  # Shares of the tolerated noise: about 10, 15, 20 and 30 dB.
_MOST_HALVINGS = 30


def export_program(
    recipe: UnrolledRecipe, sensor: Sensor, training: Tensor, facts: Mapping[str, object]
) -> Program:
    """Build the best weights' program, or the linear estimate's if they do not clearly beat it."""
    safe = _confine_to_noise_it_beats(recipe, recipe.best)
    model = recipe.best if safe and _beats_linear(recipe, recipe.best) else None
    if model is None:
        warnings.warn(
            "training did not beat the linear estimate on held-out images, so the decoder is the "
            "linear estimate; more images or a longer run may do better",
            stacklevel=4,
        )
    builder = ProgramBuilder(sensor, recipe.held_out.shape[1:])
    checks = TrustChecks(builder, recipe, training)
    image = recipe.data.write_start(builder)
    if model is None:
        builder.write(Op.SNAPSHOT, src=image)
        misfit = builder.misfit(image)
    else:
        image, misfit = _write_iterations(builder, recipe, model, image)
    builder.write(Op.SNAPSHOT, src=image)
    checks.finish(misfit)

    def validation_mse(model: Iterations | None) -> float:
        return recipe.held_out_errors(model, recipe.noise.usual).mean().item() * recipe.deviation**2

    metadata = {
        "solver": "npgd",
        "iterations": 0 if model is None else len(model.steps),
        **facts,
        "method": "linear" if model is None else "unrolled",
        "validation_mse": validation_mse(model),
        "linear_validation_mse": validation_mse(None),
    }
    return builder.finish(image, metadata=metadata)


def _confine_to_noise_it_beats(recipe: UnrolledRecipe, model: Iterations) -> bool:
    """Leave ever quieter frames to the linear estimate, until `model` loses at no tolerated level.

    Noisy frames are rare in training, so a short run learns the clean ones first. Returns whether
    any such limit does it.
    """
    steps, images = recipe.data, recipe.held_out
    if not isinstance(steps, NoiseAwareSteps):
        return True
    # Noise may be the same for every frame, or follow each one's own contrast.
    own = contrast(recipe.measure(images).double())[:, None]
    shares = (torch.ones(1), (own / own.mean()).nan_to_num().float())
    levels = [recipe.noise.tolerated * (p * s).sqrt() for p in _CHECKED_POWERS for s in shares]
    levels.append(torch.zeros(1))
    losses = torch.stack([-_gains(recipe, model, level) for level in levels])
    loudness = torch.stack([steps.loudness(recipe.noisy_readings(images, at)) for at in levels])
    for _ in range(_MOST_HALVINGS):
        if (losses * (loudness <= steps.loudest)).mean(1).max() <= _ROUNDING:
            return True
        steps.loudest /= 2
    return False


def _beats_linear(recipe: UnrolledRecipe, model: Iterations) -> bool:
    """Whether `model` is better at the usual noise."""
    gains = _gains(recipe, model, recipe.noise.usual)
    # The best of many validations on a few images can win by luck, so ask for a standard error.
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def _gains(recipe: UnrolledRecipe, model: Iterations, level: float | Tensor) -> Tensor:
    return recipe.held_out_errors(None, level) - recipe.held_out_errors(model, level)


def _write_iterations(
    builder: ProgramBuilder, recipe: UnrolledRecipe, model: Iterations, start: int
) -> tuple[int, int]:
    """Gives the buffers of the result, and of `y - A x` for the last projection."""
    shape, pixels = builder.program.shape, builder.matrix.shape[1]
    network = lower_to_images(builder, model.projector, shape, "projector")
    project, image, shown = network_projection(builder, network), start, start
    for settings in model.steps:
        builder.write(Op.SNAPSHOT, src=shown)
        shown = project(graph.leaf(pixels, image)).buffer
        image, misfit = recipe.data.write_step(builder, shown, settings)
    recipe.data.write_finish(builder, image, start)
    low, high = model.projector.bounds
    if (low, high) != (None, None):
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        image = emit(builder, graph.clamp(graph.leaf(pixels, image), *bounds))[0].buffer
    return image, misfit
