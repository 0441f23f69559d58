"""How long a decoder takes, on this machine and from NumPy."""

import math
import time
from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycsgan.operators.grid import whole
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.shapes import frames_of_readings

MAX_SECONDS = 600
MAX_BATCH_VALUES = 1 << 28
_FEWEST_CALLS = 3
_USUAL_BATCH, _USUAL_BATCH_VALUES = 256, 1 << 20


@dataclass(frozen=True)
class Timing:
    """Wall-clock times, with output arrays given. On a GPU they include both copies."""

    median_ms: float
    p99_ms: float
    max_ms: float
    calls: int
    """How many single frames were timed."""
    frames_per_second: float
    """In batches, from the median call."""
    batch: int
    device: str
    kernels: str
    threads: int

    def __str__(self) -> str:
        return (
            f"One frame takes {self.median_ms:.3g} ms (median of {self.calls:,} calls; 99% within "
            f"{self.p99_ms:.3g} ms; the slowest {self.max_ms:.3g} ms). Batches of {self.batch} run "
            f"at {self.frames_per_second:,.0f} frames a second ({self.device}, {self.kernels}, "
            f"{self.threads} thread{'s' * (self.threads > 1)})."
        )


def benchmark(
    decoder: Decoder, frames: Any = None, *, seconds: float = 1.0, batch: int | None = None
) -> Timing:
    """Time single frames and then batches, for about half of `seconds` each.

    `frames` is (N, readings). The default is the test frame in the decoder's file; real frames are
    better, since zero activations and early stops make the time depend on them. A batch is 256
    frames by default, or fewer if they are large or slow.
    """
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError(f"seconds must be above 0 and at most {MAX_SECONDS}; got {seconds}")
    size = max(decoder.readings, math.prod(decoder.shape))
    if batch is not None:
        whole("batch", batch, most=max(1, MAX_BATCH_VALUES // size))
    if frames is None:
        frames = decoder.program.constants[decoder.program.test_readings]
    y = as_real_array(frames, "frames")
    frames_of_readings(y.shape, decoder.readings)
    y = np.ascontiguousarray(y.reshape(-1, decoder.readings))
    if not len(y):
        raise ValueError("there are no frames to time")

    single = _times(decoder, y[:, None], seconds / 2)
    if batch is None:
        affordable = decoder.threads * int(seconds / 2 / _FEWEST_CALLS / np.median(single))
        batch = max(decoder.threads, min(_USUAL_BATCH, _USUAL_BATCH_VALUES // size, affordable))
    batched = _times(decoder, np.resize(y, (1, batch, decoder.readings)), seconds / 2)
    median, p99, longest = (1e3 * np.quantile(single, [0.5, 0.99, 1])).tolist()
    rate = batch / float(np.median(batched))
    placement = decoder.device, decoder.kernels, decoder.threads
    return Timing(median, p99, longest, len(single), rate, batch, *placement)


def _times(decoder: Decoder, batches: np.ndarray, seconds: float) -> np.ndarray:
    out = decoder.decode(batches[0]).image  # Also warms the caches and wakes the threads.
    times, end = array("d"), time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        y = batches[len(times) % len(batches)]
        start = time.perf_counter()
        decoder.decode(y, out=out)
        times.append(time.perf_counter() - start)
    return np.asarray(times)
