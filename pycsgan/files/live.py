"""Decoding a recording while it is being made."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pycsgan.files.decoded import STATUS_NAMES, Decoded
from pycsgan.files.feed import open_feed
from pycsgan.files.growing import growing, growing_images
from pycsgan.files.messages import check_least
from pycsgan.files.names import Source, check_apart
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.stream import Frame, StreamStats

_WATCH_INTERVAL = 0.5
_LONGEST_WAIT = 0.05


@dataclass(frozen=True)
class Streamed:
    """What `decode_live` did."""

    decoded: Decoded
    stats: StreamStats
    frames_per_second: float
    """From the first frame to the last; or, for `watch`, since its previous call."""
    spare_bytes: int
    """Of a last reading that was not whole. `stats.partial` counts the whole ones before it."""


def decode_live(
    decoder: Decoder,
    source: Source,
    output: Source,
    dtype: Any,
    *,
    status: Source | None = None,
    byte_order: str | None = None,
    skip: int = 0,
    limit: int | None = None,
    idle: float | None = None,
    stopped: Callable[[], bool] = bool,
    watch: Callable[[Streamed], None] = lambda so_far: None,
    **options: Any,
) -> Streamed:
    """Decode raw binary readings as they arrive, and write each image at once.

    Args:
        source: "-" for standard input, a named pipe, or a file, which is followed as it grows.
        output: A new .npy, .bin or .raw file, a pipe, or "-". Images are little-endian float32.
        dtype, byte_order, skip, limit: As for `open_measurements`.
        status: A new CSV file for each frame's number, status, residual and latency.
        idle: End after this many seconds without a reading.
        stopped: Once it gives True, the frames that have been read are finished, and no more.
        watch: Called twice a second with what has been done so far.
        options: Those of `Decoder.stream`.
    """
    check_least(1, limit=limit)
    check_apart([output, status], [])
    with ExitStack() as stack:
        most = limit and limit * decoder.readings
        feed = stack.enter_context(
            open_feed(
                source,
                dtype,
                byte_order=byte_order,
                skip=skip,
                most=most,
                idle=idle,
                stopped=stopped,
            )
        )
        images = stack.enter_context(growing_images(output, feed, decoder.shape))
        log = None if status is None else stack.enter_context(growing(status, feed))
        if log is not None:
            log.write(b"frame,status,residual,latency_ms\n")
        # The outputs are open by now, so no reading is taken that could not be written.
        stream = stack.enter_context(decoder.stream(feed, **options))
        done = Decoded(feed.name)
        first = last = watched = time.monotonic()
        frames_watched = 0
        with suppress(EOFError):
            while True:
                frame, now = stream.pop(_LONGEST_WAIT), time.monotonic()
                if frame is not None:
                    images.add(frame.image)
                    if log is not None:
                        log.add(_row(frame))
                    first, last = first if done.frames else now, now
                    done.frames += 1
                    if not frame.ok:
                        done.flag(frame.sequence, frame.status)
                if now - watched >= _WATCH_INTERVAL:
                    rate = (done.frames - frames_watched) / (now - watched)
                    watch(Streamed(done, stream.stats, rate, len(feed.spare)))
                    watched, frames_watched = now, done.frames
    done.shape = (done.frames, *decoder.shape)
    rate = (done.frames - 1) / (last - first) if last > first else 0.0
    return Streamed(done, stream.stats, rate, len(feed.spare))


def _row(frame: Frame) -> bytes:
    name = STATUS_NAMES[frame.status]
    return f"{frame.sequence},{name},{frame.residual:.6g},{1e3 * frame.latency:.3f}\n".encode()
