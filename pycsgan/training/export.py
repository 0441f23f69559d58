"""From a trained default recipe to a program, with its checks calibrated on held-out images."""

import math
import warnings
from collections.abc import Mapping

from torch import Tensor

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Op, Program
from pycsgan.solvers.iteration import lower_to_images, network_projection
from pycsgan.training.trust import TrustChecks
from pycsgan.training.unrolled import Iterations, UnrolledRecipe

_ROUNDING = 1e-9  # A share of the images' variance that float32 alone may get wrong.


def export_program(
    recipe: UnrolledRecipe, sensor: Sensor, training: Tensor, facts: Mapping[str, object]
) -> Program:
    """Build the best weights' program, or the linear estimate's if they do not clearly beat it."""
    model = recipe.best if _beats_linear(recipe, recipe.best) else None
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


def _beats_linear(recipe: UnrolledRecipe, model: Iterations) -> bool:
    """Whether `model` is better at the usual noise, and no worse with the least that it is for."""
    level = recipe.noise.usual
    gains = recipe.held_out_errors(None, level) - recipe.held_out_errors(model, level)
    # The best of many validations on a few images can win by luck, so ask for a standard error.
    if not gains.mean() > gains.std() / len(gains) ** 0.5:
        return False
    if not recipe.noise_aware:
        return True
    ours, linear = (recipe.held_out_errors(each, 0).mean() for each in (model, None))
    return bool(ours <= linear + _ROUNDING)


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
