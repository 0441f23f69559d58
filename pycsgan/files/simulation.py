"""Simulating a recording: images to the file that a decoder's sensor would save."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pycsgan.files.names import Source
from pycsgan.files.outputs import frames_at_once
from pycsgan.files.writers import Piece, peek, write_arrays
from pycsgan.metrics import add_noise
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.progress import progress_bar


def measure_to_file(
    decoder: Decoder,
    images: Any,
    output: Source,
    *,
    snr_db: float | None = None,
    noise: bool = True,
    light: float | None = None,
    dtype: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> np.dtype:
    """Write the (N, readings) that the sensor would record for `images`, and return their type.

    Args:
        snr_db: Add white noise to each frame, this far below its readings' power.
        noise: Whether to add the noise of the decoder's detector, if it states any.
        light: The light level, if it is not 1.
        dtype: The type to save. Integers are rounded, and must hold every reading.
    """
    random, detector = np.random.default_rng(seed), decoder.detector
    noisy = noise and detector is not None and detector.states_noise
    dark, limits = (detector.dark, detector.limits) if detector else (0.0, (-math.inf, math.inf))

    def pieces() -> Iterator[Piece]:
        most = frames_at_once(decoder)
        for start in range(0, max(len(images), 1), most):
            part = images[start : start + most]
            y = decoder.measure(part, light=light, seed=random if noisy else None)
            if snr_db is not None:
                counts = dark + add_noise(y - dark, snr_db, seed=random)
                y = np.clip(counts, *limits).astype(y.dtype)
            advance(len(y))
            yield {"y": y if dtype is None else _stored_as(y, np.dtype(dtype))}

    with progress_bar(progress, len(images), "measure") as advance:
        first, rest = peek(pieces())
        write_arrays(output, (len(images),), rest)
    return first["y"].dtype


def _stored_as(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "iuf":
        raise ValueError(f"dtype must be a real type, such as uint16; got {dtype}")
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = y if dtype.kind == "f" else np.rint(y)
    if not ((limits.min <= values) & (values <= limits.max)).all():
        raise ValueError(f"readings from {y.min():g} to {y.max():g} do not fit in {dtype}")
    return values.astype(dtype)
