"""The C interface of `csgan.h`. Devices and precisions are its enums; addresses are integers."""

from typing import Literal

import numpy as np

TYPE_CODES: str
"""NumPy's letter for each `csgan_type`."""

class Model:
    """Its buffer is the decoder file."""

    def __init__(
        self,
        source: bytes | memoryview,
        is_path: bool,
        device: int,
        device_index: int,
        precision: int,
        kernels: str,
        /,
    ) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def readings(self) -> int: ...
    @property
    def snapshots(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Context:
    """Serves one call at a time."""

    def __init__(self, model: Model, threads: int, /) -> None: ...
    @property
    def kernels(self) -> str: ...
    def decode(
        self,
        readings: np.ndarray,
        images: np.ndarray,
        residuals: np.ndarray | None,
        statuses: np.ndarray,
        history: np.ndarray | None,
        /,
    ) -> bool:
        """Whether every frame is OK. The arrays are C-contiguous, and typed as in C."""

    def enqueue(
        self,
        frames: int,
        readings: int,
        readings_type: int,
        images: int,
        residuals: int,
        statuses: int,
        history: int,
        stream: int,
        /,
    ) -> None: ...

class Pool:
    """Contexts that nobody is using."""

    def take(self) -> Context | None: ...
    def give(self, context: Context, /) -> None: ...
    def try_decode(self, readings: object, images: object, /) -> np.ndarray | Literal[True] | None:
        """Decodes if a context is idle and both are NumPy arrays that need no conversion.

        Gives True if every frame is OK, or else the statuses; and None if it did nothing.
        """

class Stream:
    """Once it is finished, `push` raises EOFError, and so does `pop` when nothing is left."""

    def __init__(
        self,
        model: Model,
        capacity: int,
        overrun: int,
        warm_start: bool,
        batch: int,
        threads: int,
        deadline: float,
        /,
    ) -> None: ...
    def push(self, readings: np.ndarray, timeout: float, /) -> int:
        """How many readings it took in that time."""

    def pop(
        self, image: np.ndarray, timeout: float, /
    ) -> tuple[int, int, float, float, float, bool] | None:
        """The sequence, status, residual, latency, decode time and warmth; None on a timeout."""

    def reset(self) -> None: ...
    def finish(self) -> None: ...
    def stats(self) -> tuple[int, int, int, int, int, int, int, float, float, float, float]:
        """The fields of `csgan_stream_stats`."""

def gradient_step(
    device: int,
    device_index: int,
    stream: int,
    frames: int,
    readings: int,
    pixels: int,
    step: float,
    matrix: int,
    x: int,
    y: int,
    out: int,
    misfit: int,
    /,
) -> None: ...
def describe(device: int, /) -> str: ...
