"""A row of the report: contenders that compute the same thing, checked before any is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

OURS = "pycsgan"
_CHECKED_FRAMES = 5


@dataclass(frozen=True)
class Setup:
    """What every contender is given."""

    device: str
    precision: str
    threads: int

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.precision == "fp16" else torch.float32

    @property
    def tolerance(self) -> float:
        return 1e-2 if self.precision == "fp16" else 1e-4


@dataclass(frozen=True)
class Contender:
    """`prepare` returns the function to time, which does the work `repeats` times."""

    prepare: Callable[[], Callable[[], Any]]
    repeats: int = 1
    checked: bool = True
    memory: Callable[[], int] | None = None
    """Measures its working memory, in bytes."""


@dataclass(frozen=True)
class Work:
    """What one frame takes, done directly."""

    multiply_adds: int
    irreducible: bool = False
    """Whether none of them can be saved. In a network some always can."""

    @classmethod
    def of(cls, function: Callable[[], Any]) -> "Work":
        with torch.inference_mode(False), FlopCounterMode(display=False) as counter:
            function()
        return cls(counter.get_total_flops() // 2)


@dataclass(frozen=True)
class Race:
    """A contender named "peer:setting" is one setting of a peer, whose best is reported."""

    contenders: dict[str, Contender]
    expected: Callable[[], Any] | None = None
    """What all must return for the `checked_frames`. None is for work that has only to finish."""
    tolerance: float = 0.0
    work: Callable[[], Work] | None = None
    view: Callable[[np.ndarray], np.ndarray] = field(default=lambda images: images)
    """What is compared, given those frames."""
    autograd: bool = False


@dataclass(frozen=True)
class Row:
    """Making the race must be quick: the work waits in `prepare`, `expected` and `work`."""

    table: str
    name: str
    frames: int
    race: Callable[[], Race]
    laps: int | None = None
    """For a row that is too slow for the usual number."""


@dataclass(frozen=True)
class Ready:
    """A contender that gave the right result."""

    run: Callable[[], Any]
    first_seconds: float
    error: float | None
    memory: int | None


def checked_frames(frames: int) -> np.ndarray:
    """The first, the last and a few between, counted from the end of a batch."""
    return np.unique(np.linspace(-frames, -1, _CHECKED_FRAMES).round().astype(int))


def warm_up(race: Race, frames: int) -> dict[str, Ready | Exception]:
    """Prepares each contender and checks its result, or keeps what went wrong with it."""

    def ready(contender: Contender) -> Ready:
        run = contender.prepare()
        start = time.perf_counter()
        result = run()
        seconds, error = time.perf_counter() - start, None
        if expected is not None and contender.checked:
            actual = race.view(_on_host(result[checked_frames(frames)]))
            error = check_agreement(actual, expected, race.tolerance)
        return Ready(run, seconds, error, contender.memory and contender.memory())

    entries: dict[str, Ready | Exception] = {}
    with torch.inference_mode(not race.autograd):
        expected = race.expected and race.view(_on_host(race.expected()))
        for name, contender in race.contenders.items():
            try:
                entries[name] = ready(contender)
            except Exception as error:  # One broken peer should not cost the rest of the row.
                entries[name] = error
    return entries


def check_agreement(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The worst frame's error in the relative norm, which must be within `tolerance`."""
    expected = expected.reshape(len(expected), -1)
    errors = np.linalg.norm(actual.reshape(expected.shape) - expected, axis=1)
    worst = float((errors / np.linalg.norm(expected, axis=1)).max())
    if not worst <= tolerance:
        raise ValueError(f"the result is off by {worst:.2g}, and the limit is {tolerance:g}")
    return worst


def _on_host(result: Any) -> np.ndarray:
    return np.array(result.numpy(force=True) if torch.is_tensor(result) else result, np.float64)
