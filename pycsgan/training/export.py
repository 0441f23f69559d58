"""From a trained default recipe to a program, with its checks calibrated on held-out images."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.operators.maps import Diagonal, LinearMap
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Program
from pycsgan.solvers.iteration import Linear
from pycsgan.solvers.npgd import build_npgd
from pycsgan.training.linear import LinearModel
from pycsgan.training.unrolled import Iterations, UnrolledRecipe

_USUAL_SHARE = 0.998


def export_program(
    recipe: UnrolledRecipe, linear: LinearModel, sensor: Sensor, facts: Mapping[str, object]
) -> Program:
    """Build the best weights' program, or the linear estimate's if they do not clearly beat it."""
    model: Iterations | None = recipe.best
    linear_errors, errors = recipe.held_out_errors(None), recipe.held_out_errors(model)
    gains = linear_errors - errors
    # The best of many validations on a few images can win by luck, so ask for a standard error.
    if not gains.mean() > gains.std() / len(gains) ** 0.5:
        warnings.warn(
            "training did not beat the linear estimate on held-out images, so the decoder is the "
            "linear estimate; more images or a longer run may do better",
            stacklevel=4,
        )
        model, errors = None, linear_errors

    y = recipe.held_out_readings(linear.noise.rms)
    weight, bias = linear.standardiser
    distances = (linear.whiten(y.double()) + bias).square().sum(1)
    misfits = (recipe.measure(recipe.decode_all(model, y)) - y).double().square().sum(1)
    steps = [] if model is None else model.steps.tolist()
    return build_npgd(
        nn.Identity() if model is None else model.projector,
        sensor,
        tuple(recipe.held_out.shape[1:]),
        # The linear estimate already explains the readings, so the first data step is left out.
        steps=[0.0, *steps[:-1]],
        last_step=steps[-1] if steps else 0.0,
        preconditioner=_linear(linear.gain),
        start=_arrays(*linear.start),
        clamp=(None, None) if model is None else model.projector.bounds,
        unusual=(*_arrays(weight, bias), _limit(distances)),
        residual_limit=_limit(misfits),
        metadata={
            "solver": "npgd",
            "iterations": len(steps),
            **facts,
            "method": "linear" if model is None else "unrolled",
            "validation_mse": errors.mean().item() * linear.deviation**2,
            "linear_validation_mse": linear_errors.mean().item() * linear.deviation**2,
        },
    )


def _limit(scores: Tensor) -> float:
    """A score that new frames rarely pass. Few frames show little of the tail, so it widens."""
    return torch.quantile(scores, _USUAL_SHARE).item() * (1 + 4 / len(scores) ** 0.5)


def _arrays(weight: Tensor | LinearMap, bias: Tensor) -> tuple[Linear, np.ndarray]:
    return _linear(weight), bias.numpy()


def _linear(weight: Tensor | LinearMap) -> Linear:
    if isinstance(weight, LinearMap):
        return weight
    return Diagonal(weight.numpy()) if weight.ndim == 1 else weight.numpy()
