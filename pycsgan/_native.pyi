"""The C interface of `csgan.h`. Devices and precisions are its enums; addresses are integers."""

import numpy as np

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
        """Whether every frame is OK. The arrays are C-contiguous float32, or int32 for statuses."""

    def enqueue(
        self,
        frames: int,
        readings: int,
        images: int,
        residuals: int,
        statuses: int,
        history: int,
        stream: int,
        /,
    ) -> None: ...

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
