"""Writing the patterns that a mirror device shows."""

import math
from collections.abc import Iterator

import numpy as np

from pycsgan.files.names import Source, is_folder, wants_pictures
from pycsgan.files.outputs import write_frames
from pycsgan.files.pictures import Levels, channels_last
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.files.writers import Piece
from pycsgan.operators.grid import MAX_PIXELS, Grid, whole
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.progress import progress_bar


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
    magnify = whole("magnify", magnify, most=math.isqrt(MAX_PIXELS // grid.size))
    least, greatest = float(patterns.min()), float(patterns.max())
    if is_folder(output) and least < 0:
        raise ValueError(
            "these patterns have negative entries, which mirrors cannot show. Give the decoder a "
            "detector whose scheme is interleaved, runs or shifted, or write an array file"
        )
    binary = bool(((patterns == 0) | (patterns == greatest)).all())
    one_bit = binary and is_folder(output)
    most = max(1, PIECE_VALUES // (grid.size * magnify**2))

    def pieces() -> Iterator[Piece]:
        for start in range(0, len(patterns), most):
            part = patterns[start : start + most]
            if one_bit:
                part = part > 0
            elif binary and greatest == 1 and not wants_pictures(output):
                part = part.astype(np.uint8)
            if magnify > 1:
                part = channels_last(part).repeat(magnify, 1).repeat(magnify, 2)
                part = part[..., 0] if grid.channels == 1 else part
            advance(len(part))
            yield {"patterns": part}

    levels = min(least, 0.0), max(greatest, 0.0)
    scale = (0.0, 1.0) if one_bit else levels if wants_pictures(output) else None
    with progress_bar(progress, len(patterns), "export", "pattern") as advance:
        scaled = write_frames(output, (len(patterns),), pieces(), scale, format)
    return levels if scaled else None
