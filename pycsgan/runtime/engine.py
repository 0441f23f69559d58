"""The native engine as Python sees it: devices, a model, and its pool of contexts."""

import itertools
import operator
import os
import re
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycsgan.runtime.result import Result, warn_of_bad_frames

try:
    import pycsgan._native as _native
except ModuleNotFoundError as error:
    raise ImportError(
        "this copy of pycsgan has no compiled engine; it is probably the source folder, hiding the "
        "installed package. Run from another folder, or install with `pip install -e .`"
    ) from error

DEVICES = ("cpu", "cuda")
PRECISIONS = ("fp32", "fp16")
READING_TYPES = _native.TYPE_CODES
INSTALLED_FOLDER = Path(_native.__file__).parent
"""What the build installed. In an editable install it is apart from the Python source."""

_engines: "weakref.WeakValueDictionary[str, Engine]" = weakref.WeakValueDictionary()
_serials = itertools.count()


def describe(device: str) -> dict[str, str]:
    """What was built for "cpu" or "cuda", and what was found on this machine."""
    lines = _native.describe(DEVICES.index(device)).splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def instruction_sets() -> list[str]:
    """The values of `kernels` that this processor runs, fastest first."""
    return describe("cpu")["instruction sets"].split()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Placement:
    """Where and how a decoder runs, as the user asked for it."""

    device: Any = "cpu"
    threads: int | None = None
    precision: str = "fp32"
    kernels: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", str(self.device)):
            raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N'; got {self.device!r}")
        if self.threads is not None and not 1 <= operator.index(self.threads) <= 1024:
            raise ValueError(f"threads must be from 1 to 1024, or None for all; got {self.threads}")
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be 'fp32' or 'fp16'; got {self.precision!r}")


class Engine:
    """A native model with as many contexts as it has ever had callers at once."""

    def __init__(self, source: bytes | memoryview | os.PathLike[str], placement: Placement) -> None:
        kind, _, index = str(placement.device).partition(":")
        self.gpu = int(index or _current_gpu()) if kind == "cuda" else None
        self.threads = operator.index(placement.threads or min(usable_cores(), 1024))
        self.model = _native.Model(
            os.fsencode(source) if isinstance(source, os.PathLike) else source,
            isinstance(source, os.PathLike),
            DEVICES.index(kind),
            self.gpu or 0,
            PRECISIONS.index(placement.precision),
            placement.kernels or "",
        )
        self.shape, self.readings = self.model.shape, self.model.readings
        self.pool = _native.Pool(self.model, self.threads, warn_of_bad_frames, Result)
        first = self.pool.acquire()
        self.kernels = first.kernels
        self.pool.release(first)
        # Traced graphs, and torch's cache of them, outlive the process. With the file's checksum
        # in it, a handle cannot come to mean another decoder.
        self.handle = f"{memoryview(self.model)[-4:].hex()}-{next(_serials)}"
        _engines[self.handle] = self


def find_engine(handle: str) -> Engine:
    if (engine := _engines.get(handle)) is None:
        raise ValueError(
            f"no decoder in this process has the handle {handle!r}; keep the decoder alive for as "
            "long as its handle, or a graph that was traced with it, is in use"
        )
    return engine


def _current_gpu() -> int:
    """What a bare "cuda" means to torch, if the caller is using torch."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
