"""The two stages of training: a generator, then its pseudo-inverse."""

import copy
from collections.abc import Callable

from torch import nn

from pycsgan.training.checkpoint import History
from pycsgan.training.loop import Plan, train
from pycsgan.training.paper import recipes
from pycsgan.training.paper.options import Inverse, Prior
from pycsgan.training.paper.task import Task

_RECIPES: dict[str, Callable[[Prior, Task], recipes.PaperRecipe]] = {
    "mlpgan": recipes.Minimax,
    "dcgan": recipes.Minimax,
    "mcdcgan": recipes.Minimax,
    "mcdcbegan": recipes.BoundaryEquilibrium,
    "vae": recipes.Variational,
}


def train_generator(prior: Prior, task: Task, plan: Plan) -> tuple[nn.Module, History]:
    """Return G(z) or G(z, y), on the CPU in eval mode, and the run's history."""
    recipe, history = train(
        lambda: _RECIPES[prior.method](prior, task),
        task.images,
        plan,
        batch_size=prior.optimizer.batch_size,
        name=prior.method,
    )
    return recipe.generator, history


def train_inverse(
    prior: Prior, inverse: Inverse, generator: nn.Module, task: Task, plan: Plan
) -> tuple[nn.Module, History]:
    """Return G+(x) or G+(x, y) for `generator`, which is left as it is, and the run's history."""
    recipe, history = train(
        lambda: recipes.PseudoInverse(prior, inverse, copy.deepcopy(generator), task),
        task.images,
        plan,
        batch_size=inverse.optimizer.batch_size,
        name=f"{prior.method} inverse",
    )
    return recipe.inverse, history
