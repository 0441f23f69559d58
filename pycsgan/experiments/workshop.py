"""A study's matrices and networks, each trained once and kept in a folder."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pycsgan.experiments.datasets import Dataset
from pycsgan.experiments.kept import kept_training
from pycsgan.experiments.study import Curve, Model, Solver, Study
from pycsgan.training.checkpoint import History
from pycsgan.training.loop import Plan
from pycsgan.training.paper import Task, train_generator, train_inverse


@dataclass(frozen=True)
class Trained:
    """A network and what it cost."""

    network: nn.Module
    history: History
    batch_size: int


def gaussian_matrix(measurements: int, pixels: int, *key: int) -> np.ndarray:
    """A float32 matrix with N(0, 1/m) entries, fixed by `key` and its size."""
    random = np.random.default_rng((*key, measurements, pixels))
    return (random.standard_normal((measurements, pixels)) / measurements**0.5).astype(np.float32)


class Workshop:
    """Trains a network when it is first asked for, resuming from its checkpoint if there is one."""

    def __init__(
        self,
        study: Study,
        data: Dataset,
        folder: Path,
        *,
        seed: int = 0,
        device: str = "cpu",
        threads: int | None = None,
        progress: bool = True,
    ) -> None:
        if len(data.test) < study.test_images:
            raise ValueError(
                f"the {study.name} study scores {study.test_images} test images, "
                f"but the data hold {len(data.test)}"
            )
        self.study, self.data, self.folder = study, data, folder
        self.plan = Plan(steps=1, seed=seed, device=device, threads=threads, progress=progress)
        self.placement: dict[str, Any] = {"device": device, "threads": threads}
        self.task = Task(data.train, study.pixels)
        self.trained: dict[str, Trained] = {}

    def matrix(self, percent: int) -> np.ndarray:
        """The one matrix that every model is scored with at this sampling ratio."""
        pixels = math.prod(self.task.shape)
        return gaussian_matrix(max(1, round(pixels * percent / 100)), pixels, self.plan.seed)

    def test_images(self, count: int) -> np.ndarray:
        """Test images as floats, evenly spaced, since neighbours may show the same person."""
        return replace(self.task, images=self.data.test).examples(count).contiguous().numpy()

    def generator(self, model: Model, percent: int) -> nn.Module:
        """The model's generator. An unconditional one is shared by all ratios."""
        name = self._name(model, percent)
        if name not in self.trained:
            plan = kept_training(self.plan, self.folder, name, model.steps)
            trained = train_generator(model.prior, self._task(model, percent), plan)
            self.trained[name] = Trained(*trained, model.prior.optimizer.batch_size)
        return self.trained[name].network

    def inverse(self, curve: Curve) -> nn.Module:
        """The pseudo-inverse that the curve's solver uses."""
        model, percent = curve.model, curve.percent
        options = replace(model.inverse, conditional=curve.solver == Solver.CONDITIONAL_NPGD)
        kind = "conditional inverse" if options.conditional else "inverse"
        name = f"{self._name(model, percent)}, {kind}"
        if name not in self.trained:
            generator, task = self.generator(model, percent), self._task(model, percent)
            plan = kept_training(self.plan, self.folder, name, model.inverse_steps)
            trained = train_inverse(model.prior, options, generator, task, plan)
            self.trained[name] = Trained(*trained, options.optimizer.batch_size)
        return self.trained[name].network

    def train_all(self) -> None:
        """Bring every network of the study to the end of its training."""
        for curve in self.study.curves:
            self.generator(curve.model, curve.percent)
            if curve.solver != Solver.PGD:
                self.inverse(curve)

    def _name(self, model: Model, percent: int) -> str:
        return f"{model.name} at {percent}%" if model.prior.conditional else model.name

    def _task(self, model: Model, percent: int) -> Task:
        if not model.prior.conditional:
            return self.task
        return replace(self.task, matrix=torch.from_numpy(self.matrix(percent)))
