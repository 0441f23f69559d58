"""What a training method supplies to the shared loop, and what each of its steps is given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pycsgan.training.parallel import Team


@dataclass(frozen=True)
class Batch:
    """This process's share of one step's images.

    Draw per-image random numbers with `randn` and `rand`, and update weights with `descend`.
    Several processes then compute what one would.
    """

    images: Tensor
    step: int
    progress: float
    """The share of the budget already spent, in [0, 1)."""
    team: Team

    def randn(self, *shape: int) -> Tensor:
        """Return standard normal numbers of shape (images, *shape)."""
        return self.team.draw(torch.randn, (len(self.images), *shape))

    def rand(self, *shape: int) -> Tensor:
        """Return numbers uniform on [0, 1), of shape (images, *shape)."""
        return self.team.draw(torch.rand, (len(self.images), *shape))

    def mean(self, value: Tensor) -> Tensor:
        """Turn a mean over these images into the mean over the whole batch, with no gradient."""
        return self.team.mean(value.detach())

    def descend(
        self, optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None
    ) -> None:
        """Take one step of `optimizer` on `loss`, which must be a mean over the images.

        Only the optimiser's own parameters receive gradients, clipped to `max_norm` if given.
        """
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        optimizer.zero_grad()
        torch.autograd.backward(loss, inputs=parameters)
        self.team.average_in_place([p.grad for p in parameters if p.grad is not None])
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm)
        optimizer.step()


class Recipe(nn.Module, ABC):
    """A training method. Its submodules and buffers are the state that a checkpoint holds."""

    optimizers: dict[str, torch.optim.Optimizer]
    """Filled by the loop from `make_optimizers`, once the recipe is on its device."""

    @abstractmethod
    def settings(self) -> Mapping[str, object]:
        """Name all that a resumed run must share with the first: arrays and plain JSON values.

        The loop adds the images, the seed, the batch size and the number of steps.
        """

    @abstractmethod
    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Create the optimisers, by name."""

    @abstractmethod
    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        """Update the weights once, and return named scalar losses."""

    def learning_rate_factor(self, progress: float) -> float:
        """Return what multiplies the first learning rates at this share of the budget."""
        return 1.0

    def validate(self) -> float | None:
        """Return an error on held-out data, or None. Runs in eval mode without gradients."""
        return None

    def samples(self) -> Tensor | None:
        """Return (N, C, H, W) pictures in any range, or None. Runs as `validate` does."""
        return None
