"""Checkpoints: a run's weights, optimisers and history, and the settings that identify it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycsgan.models.tensor_file import TensorFormat
from pycsgan.training.recipe import Recipe

_FORMAT = TensorFormat("pycsgan checkpoint", b"CSGANCKP", version=1, record_key="record")


@dataclass
class History:
    """How far a run has come."""

    steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    """Processor time of the leading process, over all its threads."""
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Each named loss, at every step."""
    validation: dict[int, float] = field(default_factory=dict)
    """The validation error, by the number of steps taken."""


class Checkpoint:
    """The file that belongs to one run, which `settings` identifies."""

    def __init__(self, path: Path, settings: Mapping[str, object]) -> None:
        self.path = path
        self._settings = json.loads(json.dumps(settings, default=_fingerprint))

    def save(self, recipe: Recipe, history: History) -> None:
        """Replace the file in one step, so that a failed save leaves the old one."""
        tensors = {f"recipe/{key}": value for key, value in recipe.state_dict().items()}
        for name, optimizer in recipe.optimizers.items():
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer/{name}/{index}/{key}": v for key, v in state.items()}
        _FORMAT.write(self.path, {"settings": self._settings, "history": asdict(history)}, tensors)

    def restore(self, recipe: Recipe) -> History:
        """Load the file into `recipe`. Raises ValueError if it is damaged or another run's."""
        record, tensors = _FORMAT.read(self.path)
        self._require_same_run(record["settings"])
        recipe.load_state_dict(_under("recipe/", tensors))
        for name, optimizer in recipe.optimizers.items():
            _restore_optimizer(optimizer, _under(f"optimizer/{name}/", tensors))
        history = History(**record["history"])
        history.validation = {int(step): error for step, error in history.validation.items()}
        return history

    def _require_same_run(self, saved: Mapping[str, object]) -> None:
        differences = [
            f"{key} was {saved.get(key)} and is now {self._settings.get(key)}"
            for key in sorted({*saved, *self._settings})
            if saved.get(key) != self._settings.get(key)
        ]
        if differences:
            raise ValueError(
                f"checkpoint {self.path} belongs to another run: {'; '.join(differences)}. "
                "Repeat the first run's arguments, or name another checkpoint"
            )


def saved_settings(path: Path) -> dict[str, Any]:
    """The settings of the run that wrote a checkpoint."""
    return dict(_FORMAT.read(path)[0]["settings"])


def _fingerprint(value: object) -> object:
    """Stand in for an array in JSON."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a setting must be an array or a JSON value, not {type(value).__name__}")
    digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    return f"an array of shape {value.shape} with digest {digest[:16]}"


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for path, value in tensors.items():
        index, key = path.split("/")
        parameter = parameters[int(index)]
        # Fused optimisers walk raw memory, so a moment needs its parameter's strides back.
        if value.shape == parameter.shape:
            value = torch.empty_like(parameter).copy_(value)
        state.setdefault(int(index), {})[key] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
