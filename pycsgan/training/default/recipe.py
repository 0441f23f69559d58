"""The default recipe: train G and G⁺ through the NPGD iterations, on noisy readings."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor

from pycsgan.models.layout import Layout
from pycsgan.models.unrolled import Architecture
from pycsgan.training.default.iterations import Iterations
from pycsgan.training.default.problem import Problem
from pycsgan.training.default.soap import Soap
from pycsgan.training.default.symmetries import augment, find_symmetries
from pycsgan.training.recipe import Batch, Recipe
from pycsgan.training.windows import random_windows

_LEARNING_RATE = 3e-3
_WARM_UP, _DECAY = 0.02, 0.7  # Shares of the budget.
_MAX_GRADIENT_NORM = 1.0
_GLOBAL_WEIGHT = 0.1  # Of the global iterate's error, which keeps those layers learning.
_LEAST_RATIO = 1e-3
_SAMPLES = 8


class UnrolledRecipe(Recipe):
    """Minimises the error after the last iteration, and keeps the weights that validate best."""

    best_error: Tensor

    def __init__(
        self, problem: Problem, architecture: Architecture, settings: Mapping[str, object]
    ) -> None:
        super().__init__()
        self.problem, self._settings = problem, settings
        self.current = problem.untrained(architecture)
        self.best = deepcopy(self.current).requires_grad_(False)
        self.register_buffer("best_error", torch.tensor(torch.inf, dtype=torch.float64))

        def linear_error(images: Tensor) -> float:
            decoded = problem.decode_all(None, problem.noisy_readings(images, problem.noise.usual))
            return problem.errors(decoded, images).mean().item()

        self.symmetries = find_symmetries(problem.held_out, linear_error)

    def settings(self) -> Mapping[str, object]:
        return self._settings

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"soap": Soap(self.current.parameters(), _LEARNING_RATE)}

    def learning_rate_factor(self, progress: float) -> float:
        return min(0.05 + progress / _WARM_UP, 1, (1 - progress) / _DECAY)

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        problem, model = self.problem, self.current
        images = random_windows(batch.images, problem.shape, batch.rand)
        images = augment(images, self.symmetries, batch.rand)
        quantile = batch.rand(1)
        noise = problem.noise_shape.draw(images, batch.rand, batch.randn)
        y = problem.measure(images) + problem.noise.at(quantile) * noise
        iterates = list(model(problem.data, y, problem.data.start(y)))
        linear_errors = problem.linear_error_at(quantile[:, 0])

        def loss_of(x: Tensor) -> Tensor:
            # Each frame counts against the linear estimate's error at its noise level, and by its
            # root. Otherwise the few very noisy or finely textured frames would decide the weights.
            return (problem.errors(x, images) / linear_errors + _LEAST_RATIO).sqrt().mean()

        loss = total = loss_of(model.clamp(iterates[-1]))
        if model.networks.architecture.code:
            total = loss + _GLOBAL_WEIGHT * loss_of(iterates[0])
        batch.descend(self.optimizers["soap"], total, _MAX_GRADIENT_NORM)
        return {"loss": loss}

    def validate(self) -> float:
        problem = self.problem
        error = problem.held_out_errors(self.current, problem.noise.usual).mean()
        if error < self.best_error:
            self.best_error.copy_(error)
            self.best.load_state_dict(self.current.state_dict())
        return error.item() * problem.deviation**2

    def samples(self) -> Tensor:
        """Three rows: the truth, the linear estimate and the result."""
        problem = self.problem
        truth = problem.held_out[torch.arange(_SAMPLES) % len(problem.held_out)]
        models: tuple[Iterations | None, ...] = (None, self.current)
        decoded = [problem.decode_all(model, problem.measure(truth)) for model in models]
        return Layout(problem.shape).to_planes(torch.cat([truth, *decoded]))
