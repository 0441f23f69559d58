"""A row of the report: contenders that compute the same thing, checked before any is timed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

OURS = "pycsgan"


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


@dataclass(frozen=True)
class Race:
    """A contender named "peer:setting" is one setting of a peer, whose best is reported."""

    contenders: dict[str, Contender]
    expected: Callable[[], Any] | None
    """What all must return. None is for commands that are judged by their exit status."""
    tolerance: float = 0.0
    view: Callable[[np.ndarray], np.ndarray] = field(default=lambda images: images)
    """The part of a result that is compared."""
    autograd: bool = False


@dataclass(frozen=True)
class Row:
    """Making the race must be quick: the work waits in `prepare` and `expected`."""

    table: str
    name: str
    frames: int
    race: Callable[[], Race]
    laps: int = 5


def warm_up(race: Race, names: Iterable[str]) -> dict[str, Callable[[], Any] | Exception]:
    """Each contender's function once its result has been checked, or what went wrong with it."""
    runs: dict[str, Callable[[], Any] | Exception] = {}
    with torch.inference_mode(not race.autograd):
        expected = race.expected and race.view(_on_host(race.expected()))
        for name in names:
            try:
                runs[name] = run = race.contenders[name].prepare()
                result = run()
                if expected is not None:
                    check_agreement(race.view(_on_host(result)), expected, race.tolerance)
            except Exception as error:  # One broken peer should not cost the rest of the row.
                runs[name] = error
    return runs


def check_agreement(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Each frame must be within `tolerance` of its expected value, in the relative norm."""
    expected = expected.reshape(len(expected), -1)
    errors = np.linalg.norm(actual.reshape(expected.shape) - expected, axis=1)
    worst = (errors / np.linalg.norm(expected, axis=1)).max()
    if not worst <= tolerance:
        raise ValueError(f"the result is off by {worst:.2g}, and the limit is {tolerance:g}")


def _on_host(result: Any) -> np.ndarray:
    return np.array(result.numpy(force=True) if torch.is_tensor(result) else result, np.float64)
