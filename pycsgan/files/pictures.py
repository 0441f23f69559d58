"""Writing frames as pictures: one sheet, a TIFF stack, or a folder with a file for each."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pycsgan.files.containers import Source
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.files.writers import Piece, check_room, peek, spooled, spooled_pieces
from pycsgan.operators.grid import Grid
from pycsgan.runtime.atomic import checked_target, write_atomically
from pycsgan.runtime.program import Status

Levels = tuple[float, float]
"""The values that are shown as black and as white."""

PICTURE_FORMATS = ("png", "bmp")
MAX_FRAMES_IN_FILE, MAX_VALUES_IN_FILE = 1000, 1 << 26
_TIFF_SUFFIXES = (".tif", ".tiff")
SINGLE_FILE_SUFFIXES = (".png", ".bmp", *_TIFF_SUFFIXES)
_GAP, _GAP_GREY = 2, 128


def is_folder(path: Source) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or not Path(path).suffix or Path(path).is_dir()


def wants_pictures(path: Source) -> bool:
    return is_folder(path) or Path(path).suffix.lower() in SINGLE_FILE_SUFFIXES


def channels_last(images: np.ndarray) -> np.ndarray:
    """(N, *shape) as (N, H, W, channels). A signal is one row."""
    grid = Grid.of(images.shape[1:])
    planes = np.moveaxis(images.reshape(len(images), *grid.axes), 1, 3)
    return planes.reshape(len(images), grid.height, grid.width, grid.channels)


def natural_levels(least: float, greatest: float) -> Levels:
    """[0, 1] for pixels that seem to be in those units, overshoot included; else their own span."""
    if least >= -0.5 and 0.25 <= greatest <= 1.5:
        return 0.0, 1.0
    return (min(least, 0.0), greatest) if least < greatest else (min(least, 0.0), max(least, 0) + 1)


def to_bytes(images: np.ndarray, levels: Levels) -> np.ndarray:
    """(N, H, W) or (N, H, W, 3) of uint8. NaN is black."""
    scaled = (channels_last(images).astype(np.float64) - levels[0]) / (levels[1] - levels[0])
    pixels = np.rint(255 * np.nan_to_num(scaled).clip(0, 1)).astype(np.uint8)
    return pixels if pixels.shape[-1] == 3 else pixels[..., 0]


def sheet(pictures: np.ndarray, columns: int) -> np.ndarray:
    """What `to_bytes` gave, side by side, with grey lines between."""
    rows, (height, width, *colour) = math.ceil(len(pictures) / columns), pictures.shape[1:]
    cells = np.full((rows * columns, height + _GAP, width + _GAP, *colour), _GAP_GREY, np.uint8)
    cells[: len(pictures), :height, :width] = pictures
    lines = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return lines.reshape(rows * (height + _GAP), -1, *colour)[:-_GAP, :-_GAP]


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

        if suffix in _TIFF_SUFFIXES and not is_folder(path) and grid.channels == 1:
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
        if suffix in _TIFF_SUFFIXES:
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
        for picture, status in zip(pictures, statuses, strict=True):
            mark = "" if status == Status.OK else f"-{Status(status).name.lower()}"
            name = f"{index:0{digits}}{mark}.{format}"
            (folder / name).write_bytes(_encoded(picture[None], format))
            index += 1


def _save(target: Path, pages: np.ndarray, format: str) -> None:
    write_atomically(target, _encoded(pages, format))


def _encoded(pages: np.ndarray, format: str) -> memoryview:
    """In memory, because Pillow does not notice a full disk cutting its last write short."""
    first, *rest = map(Image.fromarray, pages)
    first.save(buffer := io.BytesIO(), format, save_all=bool(rest), append_images=rest)
    return buffer.getbuffer()
