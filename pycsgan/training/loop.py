"""The training loop that every recipe shares."""

import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pycsgan.training.arguments import require, require_count
from pycsgan.training.checkpoint import Checkpoint, History
from pycsgan.training.isolation import borrowed_torch, deferred_signals, reseed
from pycsgan.training.parallel import Team, join_team
from pycsgan.training.recipe import Batch, Recipe

_REVIEWS = 20  # Validations and pictures in a run.
_SAVE_SECONDS = 60.0  # The most work that a power cut can lose.
_BUILD, _SHUFFLE, _STEP, _REVIEW = range(4)  # Independent random streams under one seed.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How long and where to train, and what to write. Give one of `minutes` and `steps`."""

    minutes: float | None = None
    steps: int | None = None
    """A run of fixed steps repeats bit for bit on the same device and thread count."""
    seed: int = 0
    checkpoint: str | os.PathLike[str] | None = None
    """A file that is kept up to date, and resumed from if it exists."""
    report: str | os.PathLike[str] | None = None
    """A folder for ``losses.png`` and ``samples-STEP.png``."""
    device: str | torch.device | None = None
    threads: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if (self.minutes is None) == (self.steps is None):
            raise ValueError(
                f"give one of minutes and steps, not minutes={self.minutes}, steps={self.steps}"
            )
        if self.minutes is not None:
            require("minutes", self.minutes, 0 < self.minutes < math.inf, "positive and finite")
        for name, count in (("steps", self.steps), ("threads", self.threads)):
            if count is not None:
                require_count(name, count)
        require_count("seed", self.seed, least=0)
        for name in ("checkpoint", "report"):
            # Missing folders are created, and must not end up under one that is called "~".
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path).expanduser())

    def spent(self, history: History) -> float:
        """Return the share of the budget that `history` has used."""
        if self.steps is not None:
            return history.steps / self.steps
        assert self.minutes is not None
        return min(history.seconds / (60 * self.minutes), 1.0)


def train[RecipeT: Recipe](
    build: Callable[[], RecipeT], images: Tensor, plan: Plan, *, batch_size: int, name: str = "fit"
) -> tuple[RecipeT, History]:
    """Train the recipe that `build` makes, and return it on the CPU in eval mode.

    `build` runs under the plan's seed. Each step gets `batch_size` rows of `images`, shared
    among the processes under ``torchrun``. Ctrl-C saves the checkpoint, then takes effect.
    """
    team = join_team(plan.device)
    if len(images) == 0:
        raise ValueError("there are no images to train on")
    if batch_size < 1 or batch_size % team.size:
        raise ValueError(f"a batch of {batch_size} cannot be shared by {team.size} processes")
    with borrowed_torch(team.device, plan.threads):
        reseed(team.device, plan.seed, _BUILD)
        recipe = build()
        history = _Run(recipe, images, plan, batch_size, team).finish(name)
    return recipe.cpu().eval(), history


class _Run:
    """One recipe's way from its checkpoint, if any, to the end of the budget."""

    def __init__(
        self, recipe: Recipe, images: Tensor, plan: Plan, batch_size: int, team: Team
    ) -> None:
        self.recipe, self.images, self.plan, self.team = recipe, images, plan, team
        self.batch_size = batch_size
        recipe.to(team.device)
        recipe.optimizers = recipe.make_optimizers()
        self.first_rates = [group["lr"] for group in self._parameter_groups()]
        self.history = History()
        self.checkpoint = None
        if plan.checkpoint is not None:
            self.checkpoint = Checkpoint(Path(plan.checkpoint), self._settings())
            if self.checkpoint.path.exists():
                self.history = self.checkpoint.restore(recipe)
            self.checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
        if plan.report is not None:
            Path(plan.report).mkdir(parents=True, exist_ok=True)

    def finish(self, name: str) -> History:
        history, plan = self.history, self.plan
        # All processes have read the checkpoint once this returns, so it is safe to write.
        if self.team.largest(history.steps)[0] != history.steps:
            raise ValueError(f"every process must see the same checkpoint at {plan.checkpoint}")
        if history.steps == 0:
            self._save()  # An unwritable path fails now, not after the work is done.
        batches = _batches(len(self.images), self.batch_size, plan.seed, history.steps)
        started, saved_at = time.monotonic() - history.seconds, history.seconds
        cpu_started = time.process_time() - history.cpu_seconds
        stopping = 0.0
        with deferred_signals() as signals, self._progress_bar(name) as bar:
            while (before := plan.spent(history)) < 1 and not stopping:
                losses = self._step(next(batches), before)
                history.seconds, stopping = self.team.largest(
                    time.monotonic() - started, len(signals)
                )
                history.cpu_seconds = time.process_time() - cpu_started
                spent = plan.spent(history)
                if int(spent * _REVIEWS) > int(before * _REVIEWS):
                    self._review()
                if stopping or spent == 1 or history.seconds - saved_at > _SAVE_SECONDS:
                    self._save()
                    saved_at = history.seconds
                if history.validation:
                    losses["validation"] = next(reversed(history.validation.values()))
                bar.set_postfix({"step": str(history.steps), **losses}, refresh=False)
                bar.update(spent - bar.n)
        if plan.spent(history) < 1:
            raise KeyboardInterrupt  # Another process got the signal, or its handler returned.
        return history

    def _settings(self) -> dict[str, object]:
        return {
            **self.recipe.settings(),
            "recipe": type(self.recipe).__name__,
            "weights": sum(parameter.numel() for parameter in self.recipe.parameters()),
            "images": self.images,
            "batch size": self.batch_size,
            "seed": self.plan.seed,
            "steps": self.plan.steps,
        }

    def _parameter_groups(self) -> list[dict[str, float]]:
        return [group for each in self.recipe.optimizers.values() for group in each.param_groups]

    def _progress_bar(self, name: str) -> tqdm:
        return tqdm(
            desc=name,
            total=1.0,
            initial=self.plan.spent(self.history),
            mininterval=1.0,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
            disable=not (self.plan.progress and self.team.leads),
        )

    def _step(self, indices: Tensor, spent: float) -> dict[str, float]:
        recipe, team, history = self.recipe, self.team, self.history
        factor = recipe.learning_rate_factor(spent)
        for group, rate in zip(self._parameter_groups(), self.first_rates, strict=True):
            group["lr"] = rate * factor
        reseed(team.device, self.plan.seed, _STEP, history.steps)
        batch = Batch(self.images[team.share(indices)].to(team.device), history.steps, spent, team)
        with team.whole_batch_layers():
            named = recipe.train().step(batch)
        values = batch.mean(torch.stack([loss.float() for loss in named.values()])).tolist()
        losses = dict(zip(named, values, strict=True))
        if not all(map(math.isfinite, values)):
            raise FloatingPointError(f"training diverged at step {history.steps + 1}: {losses}")
        for key, value in losses.items():
            history.losses.setdefault(key, []).append(value)
        history.steps += 1
        return losses

    @torch.no_grad()
    def _review(self) -> None:
        # The same random numbers each time, so that reviews differ only by the weights.
        reseed(self.team.device, self.plan.seed, _REVIEW)
        error = self.recipe.eval().validate()
        if error is not None:
            self.history.validation[self.history.steps] = float(error)
        if self.plan.report is not None and self.team.leads:
            from pycsgan.training import report  # matplotlib is slow to import.

            folder = Path(self.plan.report)
            report.write_curves(folder / "losses.png", self.history)
            if (samples := self.recipe.samples()) is not None:
                report.write_samples(folder / f"samples-{self.history.steps:07d}.png", samples)

    def _save(self) -> None:
        if self.checkpoint is not None:
            if self.team.leads:
                self.checkpoint.save(self.recipe, self.history)
            self.team.wait()  # A process that exits first would have torchrun kill the writer.


def _batches(count: int, size: int, seed: int, first_step: int) -> Iterator[Tensor]:
    """Cut an endless series of shuffled epochs into batches of indices, from any step on."""
    epoch, skip = divmod(first_step * size, count)
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            shuffled = np.random.default_rng((seed, _SHUFFLE, epoch)).permutation(count)
            waiting = np.concatenate([waiting, shuffled[skip:]])
            epoch, skip = epoch + 1, 0
        yield torch.from_numpy(waiting[:size])
        waiting = waiting[size:]
