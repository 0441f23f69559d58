"""The study's data and networks, each trained once and kept in a folder."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pycsgan.experiments.datasets import Dataset
from pycsgan.experiments.kept import digest_of, kept_arrays, kept_training
from pycsgan.experiments.onenet.linear import LinearEstimate
from pycsgan.experiments.onenet.special import SensingStart, network_input, specialty
from pycsgan.experiments.onenet.study import Problem, Special, Study, six_tasks
from pycsgan.models.projector import Projector
from pycsgan.training.checkpoint import History
from pycsgan.training.loop import Plan
from pycsgan.training.onenet import train_network


class Networks:
    """Trains a network when it is first asked for, resuming from its checkpoint if there is one.

    The last training images are held out of everything, and choose ADMM's settings.
    """

    def __init__(self, study: Study, data: Dataset, folder: Path, plan: Plan) -> None:
        held_out, tested = study.validation_images, study.test_images
        if len(data.train) < 2 * held_out or len(data.test) < tested:
            raise ValueError(
                f"this preset needs {2 * held_out} training and {tested} test images, "
                f"but the data hold {len(data.train)} and {len(data.test)}"
            )
        self.study, self.folder, self.plan = study, folder, plan
        self.training = data.train[:-held_out].contiguous()
        self.validation = _floats(data.train[-held_out:])
        # Evenly spaced, since neighbours may show the same person.
        self.test = _floats(data.test[torch.arange(tested) * len(data.test) // tested])
        channels, height, width = self.training.shape[1:]
        self.tasks = six_tasks((channels, height, width), plan.seed)
        self.trained: dict[str, tuple[Projector, History]] = {}

    def network(self, special: Special | None = None) -> Projector:
        """The projector, or a specially trained network."""
        study = self.study
        name = "Projector" if special is None else f"Special, {special}"
        if name not in self.trained:
            steps = study.projector_steps if special is None else study.special_steps
            plan = kept_training(self.plan, self.folder, name, steps)
            task = None if special is None else specialty(special, lambda: self._sensing_start)
            self.trained[name] = train_network(self.training, plan, study.preset, task, name=name)
        return self.trained[name][0]

    @torch.no_grad()
    def special_images(self, problem: Problem, y: np.ndarray) -> np.ndarray:
        """What the problem's special network makes of (B, m) readings."""
        readings = torch.from_numpy(y)
        if problem.special == Special.SENSING and self.study.linear_start:
            inputs = self._sensing_start.cpu()(readings).view(-1, *problem.operator.image_shape)
        else:
            inputs = network_input(problem, readings)
        return torch.cat(list(map(self.network(problem.special), inputs.split(16)))).numpy()

    @cached_property
    def linear(self) -> LinearEstimate:
        return LinearEstimate(self.training)

    @cached_property
    def data_key(self) -> str:
        """Identifies the images and the seed, for results that are kept."""
        return digest_of([], [self.training.numpy(), self.validation, self.test], self.plan.seed)

    @cached_property
    def _sensing_start(self) -> SensingStart:
        operator = self.tasks[0].operator
        matrix = torch.from_numpy(operator.toarray()).float()
        if not self.study.linear_start:
            return SensingStart(matrix, torch.zeros(matrix.shape[1]), matrix)

        def fit() -> dict[str, np.ndarray]:
            gain = self.linear.correction(operator, np.eye(len(operator), dtype=np.float32), 0)
            return {"mean": self.linear.mean, "gain": gain}

        kept = kept_arrays(self.folder / "training" / "linear-start.npz", self.data_key, fit)
        return SensingStart(matrix, torch.from_numpy(kept["mean"]), torch.from_numpy(kept["gain"]))


def _floats(images: Tensor) -> np.ndarray:
    return (images / 255).contiguous().numpy()
