"""An acquisition loop: a simulated detector gives blocks of raw counts, and images come out."""

import argparse
import time
from collections.abc import Iterator

import numpy as np

import pycsgan

FRAMES_PER_SECOND = 500
BLOCK = 64  # The driver's blocks have nothing to do with frames.


def scene(frame: int) -> np.ndarray:
    """A stroke that sways."""
    rows, columns = np.indices((28, 28))
    across = np.abs(columns - 14 + 0.4 * np.sin(frame / 40) * (rows - 14))
    return np.clip(2 - across, 0, 1) * ((rows >= 5) & (rows < 24))


def detector_blocks(decoder: pycsgan.Decoder, frames: int) -> Iterator[np.ndarray]:
    """In the place of a DAQ driver: uint16 counts with photon noise, at the camera's pace."""
    random, start = np.random.default_rng(0), time.monotonic()
    counts = np.empty(0, np.uint16)
    for frame in range(frames):
        fresh = decoder.measure(scene(frame), seed=random).round().clip(0).astype(np.uint16)
        counts = np.append(counts, fresh)
        time.sleep(max(0, start + frame / FRAMES_PER_SECOND - time.monotonic()))
        while len(counts) >= BLOCK:
            yield counts[:BLOCK]
            counts = counts[BLOCK:]
    yield counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=int, nargs="?", default=1000)
    detector = pycsgan.Detector("interleaved", dark=100, gain=800, saturation=65535, photon=0.1)
    decoder = pycsgan.load("mnist-5", threads=1).with_detector(detector)

    blocks, errors = detector_blocks(decoder, parser.parse_args().frames), 0.0
    with decoder.stream(blocks, deadline=1 / FRAMES_PER_SECOND) as stream:
        for frame in stream:
            if not frame.ok:
                print(f"frame {frame.sequence} is {frame.status.name.lower()}")
            errors += np.square(frame.image - scene(frame.sequence)).mean()  # Or show it.

    stats = stream.stats
    p50, p99, longest = 1e3 * np.array([stats.latency_p50, stats.latency_p99, stats.latency_max])
    print(f"{stats.popped} frames, {stats.dropped} dropped, {stats.late} late")
    print(f"latency: p50 {p50:.2f}, p99 {p99:.2f}, max {longest:.2f} ms")
    print(f"mean squared error: {errors / max(stats.popped, 1):.5f}")


if __name__ == "__main__":
    main()
