"""The C interface of `csgan.h`. Devices and precisions are its enums; addresses are integers."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from pycsgan.runtime.result import Result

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

    @property
    def kernels(self) -> str: ...
    def enqueue(
        self,
        stream: int,
        frames: int,
        readings: int,
        readings_type: int,
        images: int,
        residuals: int,
        statuses: int,
        history: int,
        /,
    ) -> None:
        """As `Pool.decode`, for addresses on the GPU."""

class Pool:
    """A model's contexts: as many as it has ever had callers at once."""

    def __init__(
        self,
        model: Model,
        threads: int,
        warn: Callable[[np.ndarray], None],
        result: type[Result],
        /,
    ) -> None: ...
    def acquire(self) -> Context:
        """A context that nobody else is using, until it is given to `release`."""

    def release(self, context: Context, /) -> None: ...
    def decode(
        self,
        frames: int,
        readings: int,
        readings_type: int,
        images: int,
        residuals: int,
        statuses: int,
        history: int,
        /,
    ) -> np.ndarray | None:
        """Takes addresses, of which the last three may be 0. Gives the statuses if one is bad."""

    @overload
    def try_decode(self, y: Any, out: Any, history: None, /) -> np.ndarray | None:
        """The images, after any call of `warn`; or None if `y` or `out` will not do as it is."""

    @overload
    def try_decode(self, y: Any, out: Any, history: bool, /) -> Result | None:
        """The same with the whole result, and no warning."""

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

def try_step(
    exchange: object, x: Any, y: Any, A: Any, step: float, out: Any, misfit: Any, stream: int, /
) -> bool:
    """The gradient step, if the tensors are contiguous float32 that fit together on one device.

    `exchange` is their type's DLPack table. On the CPU, `misfit` may be None.
    """

def describe(device: int, /) -> str: ...
