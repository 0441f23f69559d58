"""The fused gradient step, as a torch operator, against torch."""

import functools
from collections.abc import Iterator

import lineup
import numpy as np
import peers
import torch
from race import OURS, Race, Row, Setup, Work, checked_frames
from sensors import gradient_step
from subject import batches

import pycsgan.torch_ops  # noqa: F401

_BATCHES = {(39, 784): (1, 64, 4096), (614, 12288): (1, 8, 64)}


def rows(setup: Setup) -> Iterator[Row]:
    if setup.precision == "fp32":
        for (m, n), sizes in _BATCHES.items():
            for frames in batches(setup, sizes):
                yield Row("step", f"{m}x{n}", frames, functools.partial(_race, setup, m, n, frames))


def _race(setup: Setup, m: int, n: int, frames: int) -> Race:
    @functools.cache
    def operands() -> list[torch.Tensor]:
        random = np.random.default_rng(0)
        arrays = [
            random.standard_normal(shape, "f4") for shape in ((frames, n), (frames, m), (m, n))
        ]
        return [torch.tensor(array, device=setup.device) for array in arrays]

    def bound(function: peers.Run) -> peers.Run:
        return functools.partial(function, *operands(), 1 / n)

    def exact() -> torch.Tensor:
        x, y, A = (each.double() for each in operands())
        return gradient_step(x[checked_frames(frames)], y[checked_frames(frames)], A, 1 / n)

    field = {
        OURS: lambda: bound(torch.ops.pycsgan.gradient_step),
        "torch-eager": lambda: bound(gradient_step),
    }
    if setup.device != "cpu":
        field["torch-graph"] = lambda: peers.replayed(bound(gradient_step))
    work = Work(2 * m * n, irreducible=True)
    return Race(lineup.contenders(field), exact, setup.tolerance, lambda: work)
