"""The engine's stream for Python. The framing, the queue and the statistics are all native."""

import math
import operator
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycsgan import _native
from pycsgan.runtime.arrays import as_readings
from pycsgan.runtime.engine import Engine
from pycsgan.runtime.program import Status
from pycsgan.runtime.result import FrameWarning

OVERRUNS = ("wait", "drop")
_MOST_FRAMES = 1 << 20
_SIGNAL_INTERVAL = 0.025  # Python sees Ctrl-C only between native calls.


@dataclass(slots=True)
class Frame:
    """One decoded frame of a stream. Times are in seconds."""

    image: np.ndarray
    sequence: int
    """Counts the whole frames that were pushed, from 0, so a drop leaves a gap."""
    status: Status
    residual: float
    latency: float
    """From the stream taking its last reading until it was popped."""
    decode_time: float
    warm: bool
    """Whether it started from an earlier frame."""

    @property
    def ok(self) -> bool:
        return self.status == Status.OK


@dataclass(frozen=True)
class StreamStats:
    """Counts of frames, with `pushed = popped + dropped + queued`. Times are in seconds."""

    pushed: int
    popped: int
    dropped: int
    queued: int
    late: int
    partial: int
    """The readings of a frame that is not yet whole."""
    capacity: int
    held_back: float
    """How long pushes have waited for room."""
    latency_p50: float
    latency_p99: float
    """Both are of all the frames popped, and up to 1.6% high."""
    latency_max: float


class Stream:
    """Readings in, frames out in order. One thread may push while another pops or iterates.

    Get one from `Decoder.stream`. Closing it, or letting go of it, abandons the frames in it.
    """

    def __init__(
        self,
        engine: Engine,
        chunks: Iterable[Any] | None,
        capacity: int | None,
        overrun: str,
        warm_start: bool,
        batch: int,
        deadline: float | None,
    ) -> None:
        if overrun not in OVERRUNS:
            raise ValueError(f"overrun must be 'wait' or 'drop'; got {overrun!r}")
        for name, count in (("capacity", capacity), ("batch", batch)):
            if count is not None and not 1 <= operator.index(count) <= _MOST_FRAMES:
                raise ValueError(f"{name} must be from 1 to {_MOST_FRAMES}; got {count}")
        if deadline is not None and not deadline > 0:
            raise ValueError(f"deadline must be a time in seconds, above 0; got {deadline}")
        self._shape, self._readings = engine.model.shape, engine.model.readings
        # Bytes and arrays can be iterated too, so they would pass for a series of chunks.
        _refuse_bytes(chunks)
        _check_shape(tuple(getattr(chunks, "shape", ())), self._readings)
        source = None if chunks is None else iter(chunks)
        self._waits, self._fed = overrun == "wait", source is not None
        policy = OVERRUNS.index(overrun), bool(warm_start), batch, engine.threads, deadline or 0
        self._open: _native.Stream | None = _native.Stream(engine.model, capacity or 0, *policy)
        self._failures: list[BaseException] = []
        # The feeding thread does not hold `self`, so a loop that is left early lets it go.
        self._release = weakref.finalize(self, _end_input, self._open)
        if source is not None:
            arguments = self._open, source, self._readings, self._failures
            threading.Thread(target=_feed, args=arguments, daemon=True).start()

    def push(self, chunk: Any, timeout: float | None = None) -> int:
        """Copy in a flat array of readings, of any length and real type, or whole frames as rows.

        Returns how many it took, which is all of them unless a full stream held them back for
        `timeout` seconds. The rest are then still to be pushed.
        """
        if self._fed:
            raise ValueError("this stream takes its readings from the chunks that it was given")
        readings = _flat(chunk, self._readings)
        if self._waits and timeout is None and _is_only_thread():
            self._require_room(len(readings))
        try:
            return _push(self._stream, readings, timeout)
        except EOFError as error:
            raise ValueError(str(error)) from None

    def pop(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None if there is none within `timeout` seconds.

        Raises:
            EOFError: The stream is finished, and every frame has been popped. If taking `chunks`
                failed, that exception comes first. If the readings end inside a frame, it warns.
        """
        with suppress(EOFError):
            return self._pop(timeout)
        self._report_end()
        raise EOFError("the stream has ended")

    def __iter__(self) -> Iterator[Frame]:
        """Every frame until the stream is finished. Warns if the readings end inside one."""
        with suppress(EOFError):
            while frame := self._pop(None):
                yield frame
        self._report_end()

    def reset(self) -> None:
        """Have the next frame to become whole start cold, as after a change of scene."""
        self._stream.reset()

    def finish(self) -> None:
        """End the input. The frames that are whole can still be popped."""
        self._stream.finish()

    @property
    def stats(self) -> StreamStats:
        """As they are now, or as they were on closing."""
        stream = self._open
        return self._last_stats if stream is None else StreamStats(*stream.stats())

    def close(self) -> None:
        if self._open is not None:
            self._release()
            self._last_stats: StreamStats = self.stats
            self._open = None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _stream(self) -> _native.Stream:
        if (stream := self._open) is None:
            raise ValueError("the stream is closed")
        return stream

    def _pop(self, timeout: float | None) -> Frame | None:
        stream, image = self._stream, np.empty(self._shape, np.float32)
        for wait in _waits(timeout):
            if (label := stream.pop(image, wait)) is not None:
                return Frame(image, label[0], Status(label[1]), *label[2:])
        return None

    def _report_end(self) -> None:
        if self._failures:
            raise self._failures.pop()
        if partial := self.stats.partial:
            message = (
                f"the stream ended inside a frame, with {partial} of {self._readings} readings"
            )
            warnings.warn(message, FrameWarning, stacklevel=3)

    def _require_room(self, count: int) -> None:
        stats = self.stats
        room = (stats.capacity - stats.queued) * self._readings - stats.partial
        if count > room:
            raise ValueError(
                f"the stream has room for {room} of these {count} readings, and no other thread "
                "could pop, so none was taken. Pop first, raise capacity, or give the chunks to "
                "decoder.stream"
            )


def _is_only_thread() -> bool:
    return threading.active_count() == 1 and threading.current_thread() is threading.main_thread()


def _flat(chunk: Any, frame: int) -> np.ndarray:
    _refuse_bytes(chunk)
    readings = as_readings(chunk, "a chunk")
    _check_shape(readings.shape, frame)
    return readings.reshape(-1)


def _refuse_bytes(value: Any) -> None:
    if isinstance(value, bytes | bytearray):
        raise TypeError("bytes do not say what type a reading is; give np.frombuffer(data, dtype)")


def _check_shape(shape: tuple[int, ...], frame: int) -> None:
    if len(shape) > 1 and shape[-1] != frame and math.prod(shape) > max(shape):
        raise ValueError(
            f"readings must be flat or have shape (frames, {frame}); got {shape}"
            + ". If each column is a frame, transpose it" * (shape[0] == frame)
        )


def _waits(timeout: float | None) -> Iterator[float]:
    """Short waits, at least one, that add up to `timeout`."""
    left = math.inf if timeout is None else timeout
    if not left >= 0:
        raise ValueError(f"timeout must be 0 or more seconds, or None; got {timeout}")
    end = time.monotonic() + left
    yield min(left, _SIGNAL_INTERVAL)
    while (left := end - time.monotonic()) > 0:
        yield min(left, _SIGNAL_INTERVAL)


def _push(stream: _native.Stream, readings: np.ndarray, timeout: float | None) -> int:
    taken = 0
    for wait in _waits(timeout):
        taken += stream.push(readings[taken:], wait)
        if taken == len(readings):
            break
    return taken


def _feed(
    stream: _native.Stream, chunks: Iterator[Any], frame: int, failures: list[BaseException]
) -> None:
    try:
        for chunk in chunks:
            readings = _flat(chunk, frame)
            try:
                _push(stream, readings, None)
            except EOFError:
                break
    except BaseException as error:
        failures.append(error)
    stream.finish()


def _end_input(stream: _native.Stream) -> None:
    with suppress(ValueError):  # A forked child has no thread to end.
        stream.finish()
