"""Writing frames as arrays or as pictures, whichever the output's name asks for."""

import math
from collections.abc import Iterable

import numpy as np

from pycsgan.files.names import Source, wants_pictures
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.files.writers import Piece, write_arrays
from pycsgan.runtime.decoder import Decoder

_MOST_FRAMES_AT_ONCE = 4096


def write_images(
    output: Source,
    images: np.ndarray,
    *,
    levels: tuple[float, float] | None = None,
    format: str = "png",
) -> tuple[float, float] | None:
    """Write (N, *shape) images as `decode_file` would. Returns 8-bit pictures' black and white."""
    return write_frames(output, images.shape[:1], [{"images": images}], levels, format)


def write_frames(
    output: Source,
    frames: tuple[int, ...],
    pieces: Iterable[Piece],
    levels: tuple[float, float] | None,
    format: str,
) -> tuple[float, float] | None:
    """The same for `pieces` that together fill the leading axes `frames`."""
    if wants_pictures(output):
        from pycsgan.files.picture_writers import write_pictures  # Pillow is slow to import.

        return write_pictures(output, math.prod(frames), pieces, levels=levels, format=format)
    if levels is not None:
        raise ValueError(f"levels are for pictures, and {output} is an array that keeps its units")
    write_arrays(output, frames, pieces)
    return None


def frames_at_once(decoder: Decoder) -> int:
    """Enough for every thread to have work, in a few MB."""
    size = max(decoder.readings, math.prod(decoder.shape))
    return max(decoder.threads, min(PIECE_VALUES // size, _MOST_FRAMES_AT_ONCE))
