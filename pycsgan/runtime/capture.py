"""Contexts that callers' CUDA graphs point into.

A graph holds the addresses of a context's workspace and weights, and may be replayed on any stream
at any time. So each capture takes a context out of the pool, and nothing else may use or free it.
Nothing tells us when a graph is destroyed, so the context is kept until `release_captures`.
"""

import ctypes
import functools
from collections.abc import Callable

from pycsgan import _native
from pycsgan.runtime.engine import Engine

_captured: dict[tuple[str, int, int], _native.Context] = {}
"""By decoder, capture and stream. Streams that fork from one capture may run side by side."""


def context_for_capture(engine: Engine, stream: int) -> _native.Context | None:
    """The context that belongs to the capture under way on `stream`, if there is one."""
    # The default stream, 0, cannot be captured.
    capture = capture_id(stream) if stream else None
    if capture is None:
        return None
    key = (engine.handle, capture, stream)
    if key not in _captured:
        # If none is idle this makes one, which the engine does on its own stream and in CUDA's
        # relaxed mode, so that it is neither recorded in the capture nor fatal to it.
        _captured[key] = engine.pool.acquire()
    return _captured[key]


def release_captures(engine: Engine) -> None:
    for key in [key for key in list(_captured) if key[0] == engine.handle]:
        engine.pool.release(_captured.pop(key))


def capture_id(stream: int) -> int | None:
    """The driver's number for the capture on `stream`, which torch does not give out."""
    status, number = ctypes.c_int(), ctypes.c_uint64()
    arguments = (ctypes.c_void_p(stream), ctypes.byref(status), ctypes.byref(number))
    if error := _query()(*arguments, None, None, None):
        raise RuntimeError(f"CUDA cannot say whether the stream is being captured: error {error}")
    return number.value if status.value else None


@functools.cache
def _query() -> Callable[..., int]:
    return ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo_v2
