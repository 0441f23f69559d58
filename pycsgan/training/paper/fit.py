"""``pycsgan.fit`` by one of the paper's methods: a generator, its inverse, then NPGD."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan import npgd, pgd
from pycsgan.lowering.network import call_module
from pycsgan.models.unrolled import Layout
from pycsgan.runtime.decoder import Decoder
from pycsgan.training.loop import Plan
from pycsgan.training.paper.options import PaperMethod
from pycsgan.training.paper.stages import train_generator, train_inverse
from pycsgan.training.paper.task import Task

_GENERATOR_SHARE = 2 / 3  # The paper trains for 200 epochs, then the inverse for 100.
_TRIAL_IMAGES = 128
# Step sizes to try, for a matrix scaled like the paper's, whose own choice is 0.5.
_TRIAL_STEPS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def fit_paper_method(
    method: str | PaperMethod, images: np.ndarray, matrix: np.ndarray, plan: Plan
) -> Decoder:
    """Train on float32 `images` (N, *shape) for a matrix from `sensing_matrix`.

    A name stands for `PaperMethod.quick(name)`. The generator gets two thirds of the plan's budget.
    The inverse's checkpoint is the plan's with ``.inverse`` added.
    """
    method = method if isinstance(method, PaperMethod) else PaperMethod.quick(method)
    pixels = float(images.min()), float(images.max())
    layout = Layout(images.shape[1:])
    planes, patterns = (layout.to_planes(torch.tensor(array)) for array in (images, matrix))
    task = Task(planes, pixels, patterns.flatten(1))
    trial = layout.from_planes(task.examples(_TRIAL_IMAGES)).double().numpy()
    departures = (trial - trial.mean(0)).reshape(len(trial), -1)
    if not (seen := np.square(departures @ matrix.T).sum()) > 0:
        raise ValueError("the images all give the same readings, so there is nothing to learn")

    first, second = _stage_plans(plan)
    generator, _ = train_generator(method.prior, task, first)
    inverse, _ = train_inverse(method.prior, method.inverse, generator, task, second)
    problem = _ToUser(generator, layout), _FromUser(inverse, layout), matrix, layout.shape

    def compile_npgd(step: float) -> Decoder:
        return npgd.compile(*problem, iterations=method.iterations, step=step, threads=plan.threads)

    def error(step: float) -> float:
        decoder = compile_npgd(step)
        return float(np.square(decoder.decode(decoder.measure(trial)).image - trial).sum())

    spread = np.square(departures).sum()
    steps = [method.step] if method.step else [float(s * spread / seen) for s in _TRIAL_STEPS]
    least, step = min((error(step), step) for step in steps)
    if not least < spread:
        warnings.warn(
            f"the {method.prior.method} decoder does worse than the mean training image; train "
            "for longer, or use the default method",
            stacklevel=3,
        )
    if not method.refinements:
        return compile_npgd(step)
    return pgd.compile_hybrid(
        *problem,
        iterations=method.iterations,
        refinements=method.refinements,
        step=step,
        threads=plan.threads,
    )


def _stage_plans(plan: Plan) -> tuple[Plan, Plan]:
    def stage(name: str, share: float, suffix: str) -> Plan:
        return replace(
            plan,
            minutes=plan.minutes and plan.minutes * share,
            steps=plan.steps and max(1, round(plan.steps * share)),
            checkpoint=plan.checkpoint and f"{Path(plan.checkpoint)}{suffix}",
            report=plan.report and Path(plan.report, name),
        )

    return stage("generator", _GENERATOR_SHARE, ""), stage(
        "inverse", 1 - _GENERATOR_SHARE, ".inverse"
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
