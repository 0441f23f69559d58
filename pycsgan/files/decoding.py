"""Decoding a recording, from its file to another."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.files.decoded import STATUS_NAMES, Decoded
from pycsgan.files.measurements import open_measurements
from pycsgan.files.names import Source, check_apart
from pycsgan.files.outputs import frames_at_once, write_frames
from pycsgan.files.writers import Piece
from pycsgan.runtime.atomic import replacing
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.progress import progress_bar
from pycsgan.runtime.result import Result


def decode_file(
    decoder: Decoder,
    source: Source,
    output: Source,
    *,
    status: Source | None = None,
    levels: tuple[float, float] | None = None,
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
            for y in recording.pieces(frames_at_once(decoder)):
                result = decoder.decode(y)
                for index in np.flatnonzero(~result.ok).tolist():
                    done.flag(done.frames + index, result.status[index])
                if log is not None:
                    log.writelines(_rows(done.frames, result))
                    log.flush()  # A full disk must stop the decode before `output` is replaced.
                done.frames += len(y)
                advance(len(y))
                yield {"images": result.image, "status": result.status, "residual": result.residual}

        done.levels = write_frames(output, recording.frames, pieces(), levels, format)
    return done


def _rows(first: int, result: Result) -> Iterator[str]:
    frames = zip(result.status.tolist(), result.residual.tolist(), strict=True)
    for frame, (status, residual) in enumerate(frames, first):
        yield f"{frame},{STATUS_NAMES[status]},{residual:.6g}\n"
