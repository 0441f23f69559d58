"""File in, file out: decoding a recording, simulating one, and exporting a decoder's patterns."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.files.containers import Source
from pycsgan.files.measurements import open_measurements
from pycsgan.files.pictures import Levels, channels_last, is_folder, wants_pictures, write_pictures
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.files.writers import Piece, check_apart, peek, write_arrays
from pycsgan.operators.grid import Grid, whole
from pycsgan.runtime.atomic import replacing
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import Status
from pycsgan.runtime.progress import progress_bar
from pycsgan.runtime.result import RARE_SHARE

LISTED_FRAMES = 20


@dataclass
class Decoded:
    """What `decode_file` did."""

    source: str = ""
    """The file, the variable, and any columns that were left out."""
    shape: tuple[int, ...] = ()
    """The recording's axes of frames, and then one image's shape."""
    frames: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """How many frames got each status other than OK, by its name in lower case."""
    first_flagged: list[int] = field(default_factory=list)
    """The first 20 of those frames, counting from 0."""
    levels: Levels | None = None
    """In 8-bit pictures, the values of black and white."""

    @property
    def ok(self) -> bool:
        """Whether no more was flagged than the rare unusual frame that clean data holds."""
        unusual = self.flagged["unusual"]
        return self.flagged.total() == unusual <= RARE_SHARE * self.frames


def decode_file(
    decoder: Decoder,
    source: Source,
    output: Source,
    *,
    status: Source | None = None,
    levels: Levels | None = None,
    format: str = "png",
    progress: bool = False,
    **options: Any,
) -> Decoded:
    """Decode a recording of any length, a piece at a time. `output` appears when it is whole.

    Args:
        source, options: As for `open_measurements`.
        output: An array file, a picture file, or a new folder for a picture of each frame.
        status: A CSV file for each frame's status and residual.
        levels: The values to show as black and white. The default is [0, 1] if the images seem to
            be in those units, and otherwise their own range.
        format: "png" or "bmp", for the pictures in a folder.
        progress: Whether to show a progress bar.
    """
    check_apart([output, status], [source])
    if status is not None and Path(os.path.realpath(output)) in Path(status).resolve().parents:
        raise ValueError(f"{output} is to hold only pictures; put {status} beside it")
    with ExitStack() as stack:
        recording = stack.enter_context(open_measurements(source, decoder.readings, **options))
        stored = recording.stored
        done = Decoded(stored.name + (stored.note and f" ({stored.note})"))
        done.shape = recording.frames + decoder.shape
        advance = stack.enter_context(progress_bar(progress, len(recording), "decode"))
        log = None
        if status is not None:
            log = stack.enter_context(stack.enter_context(replacing(status)).open("w"))
            log.write("frame,status,residual\n")

        def pieces() -> Iterator[Piece]:
            for y in recording.pieces(_frames_at_once(decoder)):
                result = decoder.decode(y)
                bad = np.flatnonzero(~result.ok)
                done.flagged.update(_names(result.status[bad]))
                room = LISTED_FRAMES - len(done.first_flagged)
                done.first_flagged += (done.frames + bad[:room]).tolist()
                if log is not None:
                    rows = enumerate(zip(_names(result.status), result.residual, strict=True))
                    log.writelines(f"{done.frames + k},{name},{r:.6g}\n" for k, (name, r) in rows)
                    log.flush()  # A full disk must stop the decode before `output` is replaced.
                done.frames += len(y)
                advance(len(y))
                yield {"images": result.image, "status": result.status, "residual": result.residual}

        done.levels = _write(output, recording.frames, pieces(), levels, format)
    return done


def write_images(
    output: Source, images: np.ndarray, *, levels: Levels | None = None, format: str = "png"
) -> Levels | None:
    """Write (N, *shape) images in any form that `decode_file` writes."""
    return _write(output, images.shape[:1], [{"images": images}], levels, format)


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
    from pycsgan.metrics import add_noise

    random, detector = np.random.default_rng(seed), decoder.detector
    noisy = noise and detector is not None and detector.states_noise
    dark, limits = (detector.dark, detector.limits) if detector else (0.0, (-math.inf, math.inf))

    def pieces() -> Iterator[Piece]:
        most = _frames_at_once(decoder)
        for start in range(0, max(len(images), 1), most):
            part = images[start : start + most]
            y = decoder.measure(part, light=light, seed=random if noisy else None)
            if snr_db is not None:
                y = np.clip(dark + add_noise(y - dark, snr_db, seed=random), *limits).astype(
                    y.dtype
                )
            advance(len(y))
            yield {"y": y if dtype is None else _stored_as(y, np.dtype(dtype))}

    with progress_bar(progress, len(images), "measure") as advance:
        first, rest = peek(pieces())
        write_arrays(output, (len(images),), rest)
    return first["y"].dtype


def export_patterns(
    decoder: Decoder,
    output: Source,
    *,
    magnify: int = 1,
    format: str = "png",
    progress: bool = False,
) -> Levels | None:
    """Write the patterns to show, one for each reading and in order. Returns black and white.

    Arrays and TIFF stacks keep the units of A. A folder gets a picture for each pattern: 1-bit if
    they are only on and off, and otherwise 8-bit with the strongest entry as white.

    Args:
        magnify: Show each pixel on a square of this many mirrors a side.
        format: "png" or "bmp", for the pictures in a folder.
    """
    patterns, grid = decoder.patterns, Grid.of(decoder.shape)
    magnify = whole("magnify", magnify, most=math.isqrt((1 << 26) // grid.size))
    least, greatest = float(patterns.min()), float(patterns.max())
    if is_folder(output) and least < 0:
        raise ValueError(
            "these patterns have negative entries, which mirrors cannot show. Give the decoder a "
            "detector whose scheme is interleaved, runs or shifted, or write an array file"
        )
    binary = bool(((patterns == 0) | (patterns == greatest)).all())
    most = max(1, PIECE_VALUES // (grid.size * magnify**2))

    def pieces() -> Iterator[Piece]:
        for start in range(0, len(patterns), most):
            part = patterns[start : start + most]
            if binary and is_folder(output):
                part = part > 0
            elif binary and greatest == 1 and not wants_pictures(output):
                part = part.astype(np.uint8)
            if magnify > 1:
                part = channels_last(part).repeat(magnify, 1).repeat(magnify, 2)
                part = part[..., 0] if grid.channels == 1 else part
            advance(len(part))
            yield {"patterns": part}

    levels = (0.0, 1.0) if binary and is_folder(output) else (min(least, 0.0), max(greatest, 0.0))
    pictured = levels if wants_pictures(output) else None
    with progress_bar(progress, len(patterns), "export", "pattern") as advance:
        written = _write(output, (len(patterns),), pieces(), pictured, format)
    return written and (min(least, 0.0), max(greatest, 0.0))


def _write(
    output: Source,
    frames: tuple[int, ...],
    pieces: Iterable[Piece],
    levels: Levels | None,
    format: str,
) -> Levels | None:
    if wants_pictures(output):
        return write_pictures(output, math.prod(frames), pieces, levels=levels, format=format)
    if levels is not None:
        raise ValueError(f"levels are for pictures, and {output} is an array that keeps its units")
    write_arrays(output, frames, pieces)
    return None


def _frames_at_once(decoder: Decoder) -> int:
    """Enough for every thread to have work, in a few MB."""
    size = max(decoder.readings, math.prod(decoder.shape))
    return max(decoder.threads, min(PIECE_VALUES // size, 4096))


def _names(statuses: np.ndarray) -> list[str]:
    names = {status.value: status.name.lower() for status in Status}
    return [names[status] for status in statuses.tolist()]


def _stored_as(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "iuf":
        raise ValueError(f"dtype must be a real type, such as uint16; got {dtype}")
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = y if dtype.kind == "f" else np.rint(y)
    if not ((limits.min <= values) & (values <= limits.max)).all():
        raise ValueError(f"readings from {y.min():g} to {y.max():g} do not fit in {dtype}")
    return values.astype(dtype)
