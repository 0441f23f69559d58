"""A deepinv reconstructor for the chart, and its training."""

from pathlib import Path

import deepinv
import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.training.checkpoint import History
from pycsgan.training.loop import Plan, train
from pycsgan.training.paper import Task
from pycsgan.training.recipe import Batch, Recipe

# In a few CPU minutes, a dense network learns digits better than deepinv's U-Net or unrolled HQS.
# The widths, the rate and the adjoint as its input were chosen on held-out training digits.
_WIDTH, _CODE, _RATE = 512, 256, 1e-3
_STEPS, _BATCH, _WARM_UP = 10_000, 128, 0.02


class Reconstructor(nn.Module):
    """deepinv's dense autoencoder, applied to Aᵀy, with its pixels clamped to [0, 1]."""

    def __init__(self, matrix: Tensor, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.physics = deepinv.physics.CompressedSensing(len(matrix), shape)
        # The class draws a matrix of its own, and takes another only as saved state.
        given = {"_A": matrix, "_A_adjoint": matrix.T, "_A_dagger": torch.linalg.pinv(matrix)}
        self.physics.load_state_dict(self.physics.state_dict() | given)
        backbone = deepinv.models.AutoEncoder(matrix.shape[1], _WIDTH, _CODE, residual=False)
        self.model = deepinv.models.ArtifactRemoval(backbone, mode="adjoint")

    def forward(self, y: Tensor) -> Tensor:
        return self.model(y, self.physics).clamp(0, 1)


class _Supervised(Recipe):
    """Adam on the squared error, from readings without noise."""

    def __init__(self, task: Task, matrix: np.ndarray) -> None:
        super().__init__()
        self.task, self.matrix = task, matrix
        self.reconstructor = Reconstructor(torch.tensor(matrix, dtype=torch.float32), task.shape)

    def settings(self) -> dict[str, object]:
        return {"matrix": self.matrix, "rate": _RATE}

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"adam": torch.optim.Adam(self.parameters(), _RATE, fused=True)}

    def learning_rate_factor(self, progress: float) -> float:
        return min(progress / _WARM_UP, 1 - progress)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        images, physics = self.task.floats(batch.images), self.reconstructor.physics
        free = self.reconstructor.model(physics.A(images), physics)
        # The gradient passes through the clamp, or a pixel that is wrongly black would stay so.
        clamped = free + (free.clamp(0, 1) - free).detach()
        loss = nn.functional.mse_loss(clamped, images)
        batch.descend(self.optimizers["adam"], loss)
        return {"loss": loss}


def trained(task: Task, matrix: np.ndarray, checkpoint: Path) -> tuple[Reconstructor, History]:
    """Train the reconstructor, or as much of it as `checkpoint` lacks."""
    plan = Plan(steps=_STEPS, checkpoint=checkpoint, device="cpu", threads=1)
    recipe, history = train(
        lambda: _Supervised(task, matrix), task.images, plan, batch_size=_BATCH, name="deepinv"
    )
    return recipe.reconstructor, history
