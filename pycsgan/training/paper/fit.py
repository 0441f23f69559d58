"""``pycsgan.fit`` by one of the paper's methods: a generator, its inverse, then NPGD."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.lowering.network import call_module
from pycsgan.models.layout import Layout
from pycsgan.runtime.decoder import Decoder
from pycsgan.solvers.descent import Descent
from pycsgan.solvers.npgd import Projector, build_npgd
from pycsgan.solvers.pgd import build_hybrid
from pycsgan.solvers.unusual import Usual
from pycsgan.training.limits import usual_limit
from pycsgan.training.linear import fit_linear
from pycsgan.training.loop import Plan
from pycsgan.training.paper.options import PaperMethod, Prior
from pycsgan.training.paper.stages import train_generator, train_inverse
from pycsgan.training.paper.task import Task

_GENERATOR_SHARE = 2 / 3  # The paper trains for 200 epochs, then the inverse for 100.
_TRIAL_IMAGES = 128
# Step sizes to try, for a matrix scaled like the paper's, whose own choice is 0.5.
_TRIAL_STEPS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_REFINEMENT = Descent(steps=100, lr=0.01, optimizer="adam", penalty=0.0)  # The paper's inner loop.
_MODELLED_IMAGES = 3072
_MOST_WHITENED_READINGS = 2**13  # Whitening factors an m x m matrix.


def fit_paper_method(
    method: str | PaperMethod, images: np.ndarray, matrix: np.ndarray, plan: Plan
) -> Decoder:
    """Train on float32 `images` (N, *shape) for a matrix from `sensing_matrix`.

    A name stands for `PaperMethod.quick(name)`. The generator gets two thirds of the plan's budget.
    The inverse's checkpoint is the plan's with ``.inverse-N`` added, for a generator of N steps.
    """
    method = method if isinstance(method, PaperMethod) else PaperMethod.quick(method)
    pixels = float(images.min()), float(images.max())
    layout = Layout(images.shape[1:])
    planes, patterns = (layout.to_planes(torch.from_numpy(a.copy())) for a in (images, matrix))
    task = Task(planes, pixels, patterns.flatten(1))
    trial = layout.from_planes(task.examples(_TRIAL_IMAGES)).double().numpy()
    departures = (trial - trial.mean(0)).reshape(len(trial), -1)
    if not (seen := np.square(departures @ matrix.T).sum()) > 0:
        raise ValueError("the images all give the same readings, so there is nothing to learn")
    examples = layout.from_planes(task.examples(_MODELLED_IMAGES))
    usual = _usual_readings(examples, matrix, method.prior, plan.seed)

    first = _stage_plan(plan, "generator", _GENERATOR_SHARE)
    generator, history = train_generator(method.prior, task, first)
    # More minutes take the generator further, and the earlier inverse then no longer fits it.
    second = _stage_plan(plan, "inverse", 1 - _GENERATOR_SHARE, f".inverse-{history.steps}")
    inverse, _ = train_inverse(method.prior, method.inverse, generator, task, second)
    networks = _ToUser(generator, layout), _FromUser(inverse, layout)
    facts = {"method": method.prior.method, "images": len(images), "seed": int(plan.seed)}

    def decoder(step: float, refinements: int = 0) -> Decoder:
        outer: dict[str, Any] = {"iterations": method.iterations, "step": step, "start": "zero"}
        if refinements:
            outer["refinements"] = refinements
            build = partial(build_hybrid, *networks, descent=_REFINEMENT)
            metadata = {"solver": "hybrid", "descent": vars(_REFINEMENT), **outer, **facts}
        else:
            build = partial(build_npgd, Projector(*networks))
            metadata = {"solver": "npgd", **outer, **facts}
        program = build(matrix, layout.shape, **outer, usual=usual, metadata=metadata)
        return Decoder.from_program(program, threads=plan.threads)

    def error(step: float) -> float:
        npgd = decoder(step)
        return float(np.square(npgd.decode(npgd.measure(trial)).image - trial).sum())

    spread = np.square(departures).sum()
    steps = [method.step] if method.step else [s * spread / seen for s in _TRIAL_STEPS]
    least, step = min((error(step), step) for step in map(float, steps))
    if not least < spread:
        warnings.warn(
            f"the {method.prior.method} decoder does worse than the mean training image; train "
            "for longer, or use the default method",
            stacklevel=3,
        )
    return decoder(step, method.refinements)


def _usual_readings(examples: Tensor, matrix: np.ndarray, prior: Prior, seed: int) -> Usual | None:
    """What the readings of `examples` are like, with as much noise as the generator was shown."""
    if len(matrix) > _MOST_WHITENED_READINGS:
        return None
    random = np.random.default_rng(seed)
    order = torch.from_numpy(random.permutation(len(examples)))
    shuffled, count = examples[order], len(examples) // 3
    snr_db = prior.condition_snr_db[0] if prior.condition_snr_db else None
    linear = fit_linear(shuffled[count:], shuffled[:count], torch.tensor(matrix), snr_db)
    weight, bias = (part.numpy() for part in linear.standardiser)
    clean = shuffled[:count].flatten(1).numpy() @ matrix.T
    y = random.normal(clean, linear.noise.rms)
    distances = np.square(y @ weight.T + bias).sum(1)
    return weight, bias, usual_limit(torch.from_numpy(distances), count)


def _stage_plan(plan: Plan, name: str, share: float, suffix: str = "") -> Plan:
    return replace(
        plan,
        minutes=plan.minutes and plan.minutes * share,
        steps=plan.steps and max(1, round(plan.steps * share)),
        checkpoint=plan.checkpoint and f"{plan.checkpoint}{suffix}",
        report=plan.report and Path(plan.report, name),
    )


class _ToUser(nn.Module):
    """A generator whose images come out in the user's layout."""

    def __init__(self, generator: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.generator, self.layout = generator, layout

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        return self.layout.from_planes(call_module(self.generator, z, y))


class _FromUser(nn.Module):
    """An inverse that takes images in the user's layout."""

    def __init__(self, inverse: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.inverse, self.layout = inverse, layout

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        z: Tensor = call_module(self.inverse, self.layout.to_planes(x), y)
        return z
