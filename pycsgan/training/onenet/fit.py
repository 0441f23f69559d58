"""``pycsgan.fit_projector``, and the same training for a network that serves one task."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycsgan.models.layers import UNIT
from pycsgan.models.layout import Layout
from pycsgan.models.projector import Projector
from pycsgan.training.arguments import require, require_count
from pycsgan.training.checkpoint import History
from pycsgan.training.examples import checked_images, split
from pycsgan.training.loop import Plan, train
from pycsgan.training.onenet.recipes import (
    SPECIAL_WEIGHTS,
    CompactRecipe,
    Lesson,
    LossWeights,
    ProjectorRecipe,
    PublishedRecipe,
    Spoiler,
)

PRESETS: dict[str, type[ProjectorRecipe]] = {"default": CompactRecipe, "paper": PublishedRecipe}

_DEFAULT_MINUTES = 10.0
_TILE = 64  # The channel-wise layer grows with the fourth power of the side.
_MOST_HELD_OUT = 64


@dataclass(frozen=True)
class Specialty:
    """The one task of a specially trained network."""

    spoil: Spoiler
    settings: Mapping[str, object] = field(default_factory=dict)
    """Arrays and JSON values that identify `spoil`, which a resumed run must share."""


def fit_projector(
    images: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    preset: str = "default",
    width: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Projector:
    """Train OneNet's projector, which `admm.compile` then pairs with any operator.

    Args:
        images: (N, *shape) examples. Integers scale to [0, 1]; floats keep their units. Sides
            over 64 are cut to 64 at random places.
        minutes: How long to train. Ten minutes, if neither this nor `steps` is given.
        steps: How many steps to train for. Such a run repeats bit for bit.
        preset: "default" is small and suits a CPU; "paper" is as published and needs a GPU.
        width: Channels in the first layer: by default 32, or 64 for "paper".
        batch_size: Images in a step: by default 16, or 25 for "paper".
        seed: Decides the validation split, the first weights, the batches and the perturbations.
        checkpoint: A file to keep up to date, and to resume from if it exists.
        report: A folder for loss curves and pictures of progress.
        device: Where to train. The default is a GPU if there is one.
        threads: CPU threads for training.
        progress: Whether to show a progress bar.

    Returns:
        A module on the CPU in eval mode. Keep it with its `save`, and `Projector.load`.
    """
    plan = Plan(
        minutes=_DEFAULT_MINUTES if minutes is None and steps is None else minutes,
        steps=steps,
        seed=seed,
        checkpoint=checkpoint,
        report=report,
        device=device,
        threads=threads,
        progress=progress,
    )
    examples = torch.from_numpy(np.require(checked_images(images), requirements=("C", "W")))
    return train_network(examples, plan, preset, width=width, batch_size=batch_size)[0]


def train_network(
    images: Tensor,
    plan: Plan,
    preset: str,
    specialty: Specialty | None = None,
    *,
    width: int | None = None,
    batch_size: int | None = None,
    name: str = "projector",
) -> tuple[Projector, History]:
    """Train a projector or, given a `specialty`, a context encoder of the same design.

    `images` is (N, *shape) in float32, or in uint8 to stand for [0, 1] in less memory.
    """
    require("preset", preset, preset in PRESETS, f"one of {', '.join(PRESETS)}")
    recipe = PRESETS[preset]
    width = recipe.width if width is None else width
    batch_size = recipe.batch_size if batch_size is None else batch_size
    require_count("width", width, least=2)
    require_count("batch_size", batch_size, least=2)
    low, high = float(images.min()), float(images.max())
    if low == high:
        raise ValueError(f"every pixel of the images is {low}; there is nothing to learn")
    in_bytes = images.dtype == torch.uint8
    layout = Layout(tuple(images.shape[1:]))
    if layout.planes[0] > _TILE:
        raise ValueError(
            f"a projector takes at most {_TILE} channels, but images of shape {layout.shape} have "
            f"{layout.planes[0]}; put the channels first, or last if there are at most four"
        )
    examples = split(images.numpy(), plan.seed, _MOST_HELD_OUT)
    training = layout.to_planes(examples.training)
    lesson = Lesson(
        tile=tuple(min(size, _TILE) for size in layout.shape),
        pixels=UNIT if in_bytes else (low, high),
        stored=(0, 255) if in_bytes else (low, high),
        held_out=layout.to_planes(examples.held_out),
        training_images=len(training),
        width=int(width),
        batch_size=int(batch_size),
        spoil=recipe.perturb if specialty is None else specialty.spoil,
        weights=LossWeights() if specialty is None else SPECIAL_WEIGHTS,
        settings={} if specialty is None else specialty.settings,
    )
    trained, history = train(
        lambda: recipe(lesson), training, plan, batch_size=batch_size, name=name
    )
    return trained.finished(), history
