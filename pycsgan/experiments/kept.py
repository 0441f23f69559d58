"""What a study keeps in its folder, so that a second run repeats no work."""

import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pycsgan.runtime.atomic import write_atomically
from pycsgan.training.loop import Plan


def slug(text: str) -> str:
    """Turn a label into a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def kept_training(plan: Plan, folder: Path, name: str, steps: int) -> Plan:
    """The plan for the network of this name, with its checkpoint and pictures in `folder`."""
    own = folder / "training" / slug(name)
    return replace(plan, steps=steps, checkpoint=own / "checkpoint", report=own)


def digest_of(networks: Sequence[nn.Module], arrays: Sequence[np.ndarray], settings: object) -> str:
    """A key for `kept_arrays` that changes whenever one of these does."""
    digest = hashlib.sha256(repr(settings).encode())
    weights = [value.numpy() for network in networks for value in network.state_dict().values()]
    for array in (*weights, *arrays):
        digest.update(array.tobytes())
    return digest.hexdigest()


def kept_arrays(
    path: Path, key: str, compute: Callable[[], dict[str, Any]]
) -> dict[str, np.ndarray]:
    """Return the arrays at `path` if they were made under `key`; otherwise make and keep them."""
    if path.exists():
        try:
            with zipfile.ZipFile(path), np.load(path) as kept:
                if kept["key"] == key:
                    return {name: kept[name] for name in kept if name != "key"}
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path} is damaged; delete it to have it made again") from error
    arrays, buffer = compute(), io.BytesIO()
    np.savez(buffer, key=key, **arrays)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, buffer.getvalue())
    return arrays
