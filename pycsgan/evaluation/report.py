"""`evaluate`: every check that the given images and frames allow, as one result."""

import inspect
import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pycsgan.evaluation.faults import Diagnosis, diagnose
from pycsgan.evaluation.page import render
from pycsgan.evaluation.quality import Quality, compare
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.atomic import write_atomically
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.latency import Timing, benchmark

_SHOWN_FRAMES = 8


@dataclass(frozen=True)
class Evaluation:
    shape: tuple[int, ...]
    readings: int
    timing: Timing
    quality: Quality | None
    """None if no images were given."""
    diagnosis: Diagnosis | None
    """None if no frames were given."""
    scenes: dict[str, np.ndarray]
    """The first frames decoded "as recorded", and "with the fault undone" if one was named."""

    def save(self, path: str | os.PathLike[str], *, title: str = "Decoder report") -> None:
        """Write one HTML page, which needs no other file and runs no script."""
        write_atomically(path, render(self, title).encode(errors="backslashreplace"))

    def as_dict(self) -> dict[str, Any]:
        """The figures without the pictures."""
        pictures = ("scenes", "worst_images", "repaired")
        return asdict(
            self, dict_factory=lambda items: {k: v for k, v in items if k not in pictures}
        )


def evaluate(
    decoder: Decoder,
    images: Any = None,
    frames: Any = None,
    *,
    seconds: float = 1.0,
    **options: Any,
) -> Evaluation:
    """Score a decoder on known `images`, diagnose real `frames`, or both; and time it.

    `options` are those of `compare`, and `seconds` is that of `benchmark`.
    """
    if images is None and frames is None:
        raise ValueError("give images to score the decoder on, real frames to diagnose, or both")
    inspect.signature(compare).bind(decoder, images, **options)  # A misspelt option is an error.
    diagnosis, quality, scenes = None, None, {}
    if frames is not None:
        diagnosis = diagnose(decoder, frames)
        timed = as_real_array(frames, "frames").reshape(-1, decoder.readings)[:_SHOWN_FRAMES]
        scenes["as recorded"] = decoder.decode(timed).image
        if diagnosis.repaired is not None:
            scenes["with the fault undone"] = decoder.decode(
                diagnosis.repaired[:_SHOWN_FRAMES]
            ).image
    if images is not None:
        quality = compare(decoder, images, **options)
        timed = decoder.measure(quality.worst_images["truth"])
    timing = benchmark(decoder, timed, seconds=seconds)
    return Evaluation(decoder.shape, decoder.readings, timing, quality, diagnosis, scenes)
