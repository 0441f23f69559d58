"""Writing frames as pictures: one sheet, a TIFF stack, or a folder with a file for each."""

import io
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pycsgan.files.decoded import STATUS_NAMES
from pycsgan.files.names import TIFF_SUFFIXES, Source, is_folder
from pycsgan.files.pictures import Levels, channels_last, natural_levels, sheet, to_bytes
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.files.writers import Piece, check_room, peek, spooled, spooled_pieces
from pycsgan.operators.grid import Grid
from pycsgan.runtime.atomic import checked_target, write_atomically
from pycsgan.runtime.program import Status

PICTURE_FORMATS = ("png", "bmp")
MAX_FRAMES_IN_FILE, MAX_VALUES_IN_FILE = 1000, 1 << 26
# After PNG's own filter, a search for long matches takes more time and saves little.
_OPTIONS = {"png": {"compress_type": zlib.Z_RLE}}


def write_pictures(
    path: Source,
    count: int,
    pieces: Iterable[Piece],
    *,
    levels: Levels | None = None,
    format: str = "png",
) -> Levels | None:
    """Write `count` frames on one scale, and return it; or None for a TIFF, which keeps units.

    The scale is found from the frames whose `status`, if the pieces have one, is OK. In a folder,
    the other frames have their status in their names, and boolean frames are 1-bit pictures.
    """
    if levels is not None and not -math.inf < levels[0] < levels[1] < math.inf:
        raise ValueError(f"levels must be black and then white, finite and rising; got {levels}")
    if format not in PICTURE_FORMATS:
        raise ValueError(f"format must be one of {', '.join(PICTURE_FORMATS)}; got {format!r}")
    target = _new_folder(path) if is_folder(path) else checked_target(path)
    first, pieces = peek(pieces)
    main = next(iter(first))
    grid, suffix = Grid.of(first[main].shape[1:]), Path(path).suffix.lower()
    _check_fits(path, count, grid)
    check_room(path, target.parent, (count,), first)
    with spooled(target.parent, (count,), pieces) as files:
        most = max(1, PIECE_VALUES // grid.size)

        def frames() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            statuses = spooled_pieces(files["status"], most) if "status" in files else None
            for images in spooled_pieces(files[main], most):
                yield images, next(statuses) if statuses else np.zeros(len(images), int)

        if suffix in TIFF_SUFFIXES and not is_folder(path) and grid.channels == 1:
            pages = channels_last(np.load(files[main]))[..., 0]
            _save(target, pages if pages.dtype == bool else pages.astype(np.float32), "tiff")
            return None
        levels = levels or _levels(frames())
        if is_folder(path):
            draft = files[main].with_name("pictures")
            _fill(draft, frames(), count, levels, format)
            draft.replace(target)
            return levels
        pictures = np.concatenate([to_bytes(images, levels) for images, _ in frames()])
        if suffix in TIFF_SUFFIXES:
            _save(target, pictures, "tiff")
        else:
            columns = min(count, math.ceil(math.sqrt(count * grid.height / grid.width)))
            _save(target, sheet(pictures, columns)[None], suffix[1:])
    return levels


def _new_folder(path: Source) -> Path:
    target = Path(os.path.realpath(path))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{path} exists; pictures go into a new or empty folder")
    if target == Path.cwd():
        raise FileExistsError(f"{path} is the working folder; name a new folder for the pictures")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot make {path}: there is no folder {target.parent}")
    return target


def _check_fits(path: Source, count: int, grid: Grid) -> None:
    if count == 0 or grid.channels not in (1, 3):
        raise ValueError(
            f"cannot show {count} frames of {grid.channels} channel(s) as pictures in {path}; "
            "write an array, such as .npy"
        )
    most = max(1, min(MAX_FRAMES_IN_FILE, MAX_VALUES_IN_FILE // grid.size))
    if count > most and not is_folder(path):
        raise ValueError(
            f"one picture file takes up to {most:,} such frames, and there are {count:,}; in place "
            f"of {path}, name a folder or an array file"
        )


def _levels(frames: Iterable[tuple[np.ndarray, np.ndarray]]) -> Levels:
    trusted, finite = (math.inf, -math.inf), (math.inf, -math.inf)

    def widened(span: Levels, values: np.ndarray) -> Levels:
        if not values.size:
            return span
        return min(span[0], float(values.min())), max(span[1], float(values.max()))

    for images, statuses in frames:
        trusted = widened(trusted, images[statuses == Status.OK])
        finite = widened(finite, images[np.isfinite(images)])
    return natural_levels(*next((s for s in (trusted, finite) if s[0] <= s[1]), (0.0, 1.0)))


def _fill(
    folder: Path,
    frames: Iterable[tuple[np.ndarray, np.ndarray]],
    count: int,
    levels: Levels,
    format: str,
) -> None:
    folder.mkdir()
    digits, index = max(4, len(str(count - 1))), 0
    for images, statuses in frames:
        pictures = to_bytes(images, levels)
        if images.dtype == bool and pictures.ndim == 3:
            pictures = pictures > 0
        for picture, status in zip(pictures, statuses.tolist(), strict=True):
            mark = "" if status == Status.OK else f"-{STATUS_NAMES[status]}"
            with open(f"{folder}/{index:0{digits}}{mark}.{format}", "wb") as file:
                file.write(_encoded([picture], format))
            index += 1


def _save(target: Path, pages: np.ndarray, format: str) -> None:
    write_atomically(target, _encoded(pages, format))


def _encoded(pages: Iterable[np.ndarray], format: str) -> memoryview:
    """In memory, because Pillow does not notice a full disk cutting its last write short."""
    first, *rest = map(Image.fromarray, pages)
    buffer, options = io.BytesIO(), _OPTIONS.get(format, {})
    first.save(buffer, format, save_all=bool(rest), append_images=rest, **options)
    return buffer.getbuffer()
