"""Finding and opening the pictures in a folder, a zip or a file."""

import os
import re
import zipfile
from collections.abc import Generator, Iterable
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from PIL import Image, ImageOps, ImageSequence

from pycsgan.files.messages import reading_as

PICTURE_SUFFIXES = frozenset(
    [".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)
# Naming the formats keeps Pillow from handing a mislabelled file to an outside program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")

Pictures = Generator[tuple[str, Image.Image], None, None]


def pictures_in(path: Path) -> Pictures:
    """Each picture of a folder, a zip or one file, upright and with a name for errors."""
    if path.is_dir():
        for name in _picture_names(_files(path)):
            with (path / name).open("rb") as file:
                yield from _pages(str(path / name), file)
    elif path.suffix.lower() == ".zip" or (
        path.suffix.lower() not in PICTURE_SUFFIXES and zipfile.is_zipfile(path)
    ):
        yield from _zipped_pictures(path)
    else:
        with path.open("rb") as file:
            yield from _pages(str(path), file)


def _files(folder: Path) -> Iterable[Path]:
    """Data sets are often put together from links to folders. Each folder is entered once."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(place)
        folders[:] = [] if real in seen else sorted(f for f in folders if not f.startswith("."))
        if real not in seen:
            seen.add(real)
            yield from (Path(place, name).relative_to(folder) for name in names)


def _zipped_pictures(path: Path) -> Pictures:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(m.filename): m for m in archive.infolist() if not m.is_dir()}
            for name in _picture_names(members):
                with archive.open(members[PurePosixPath(name)]) as file:
                    yield from _pages(f"{path}/{name}", file)
    except (zipfile.BadZipFile, RuntimeError) as error:  # RuntimeError: encrypted, or a rare method
        raise ValueError(f"cannot read {path} as a zip ({error}); unpack it first") from error


def _picture_names(names: Iterable[PurePath]) -> list[PurePath]:
    def by_value(name: PurePath) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]+)", name.as_posix())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name.as_posix()

    pictures = (
        name
        for name in names
        if name.suffix.lower() in PICTURE_SUFFIXES
        and not any(part.startswith(".") and part != ".." for part in name.parts)
    )
    return sorted(pictures, key=by_value)


def _pages(name: str, file: IO[bytes]) -> Pictures:
    with reading_as(name, "a picture", "remove it, or save it again as PNG"):
        picture = Image.open(file, formats=_FORMATS)
        # Further frames of other formats are previews or animation, not more samples.
        for page in ImageSequence.Iterator(picture) if picture.format == "TIFF" else [picture]:
            yield name, ImageOps.exif_transpose(page)
