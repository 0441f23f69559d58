"""Outputs that are written as frames come, so that others can read them and a kill loses none."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pycsgan.files.feed import Feed
from pycsgan.files.names import RAW_SUFFIXES, STANDARD, Source
from pycsgan.runtime.atomic import checked_target

_PIXEL = np.dtype("<f4")


class Growing:
    """A file or a pipe, with no buffer."""

    def __init__(self, file: io.FileIO, name: str, is_new: bool = False) -> None:
        self.file, self.name, self.is_new = file, name, is_new
        self.records = 0

    def add(self, record: bytes) -> None:
        self.write(record)
        self.records += 1

    def write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self.file.fileno(), data) :]
        except OSError as error:
            raise OSError(
                f"cannot write to {self.name} after {self.records:,} frames: {error.strerror}"
            ) from None


class GrowingImages:
    """Float32 images, bare or as a .npy file whose header counts every one."""

    def __init__(self, target: Growing, shape: tuple[int, ...]) -> None:
        if target.file.isatty():
            raise ValueError(f"{target.name} is a terminal; pipe the images on, or name a file")
        self._target, self._shape = target, shape
        self._header = _empty_header(shape) if Path(target.name).suffix.lower() == ".npy" else b""
        target.write(self._header)

    def add(self, image: np.ndarray) -> None:
        self._target.add(image.astype(_PIXEL, copy=False).tobytes())
        self._update_header()

    def settle(self) -> None:
        """Takes off any part of an image that a failed write has left."""
        self._update_header()
        if self._target.is_new:
            size = self._target.records * math.prod(self._shape) * _PIXEL.itemsize
            self._target.file.truncate(len(self._header) + size)

    def _update_header(self) -> None:
        """The count's digits take the place of the spaces that NumPy leaves for them at the end."""
        if self._header:
            counted = self._header.replace(b": (0,", b": (%d," % self._target.records)
            os.pwrite(self._target.file.fileno(), counted[: len(self._header) - 1], 0)


def _empty_header(shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": _PIXEL.str, "fortran_order": False, "shape": (0, *shape)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


@contextmanager
def growing(output: Source, feed: Feed) -> Iterator[Growing]:
    """Standard output for "-", a pipe or a device, or a new file, which is kept if it is used."""
    with _opened(output) as target:
        if feed.comes_from(target.file):
            raise ValueError(f"{target.name} is also the source of the readings; write elsewhere")
        yield target


@contextmanager
def _opened(output: Source) -> Iterator[Growing]:
    if output == STANDARD:
        with io.FileIO(1, "w", closefd=False) as file:
            yield Growing(file, "standard output")
        return
    path = Path(output)
    if path.is_file():
        raise FileExistsError(f"{path} exists, and a stream never replaces a file; name a new one")
    is_new = not path.exists()
    if is_new or path.is_dir():
        checked_target(path)
    with io.FileIO(str(path), "x" if is_new else "w") as file:
        target = Growing(file, str(path), is_new)
        try:
            yield target
        finally:
            if is_new and not target.records:
                path.unlink(missing_ok=True)


@contextmanager
def growing_images(output: Source, feed: Feed, shape: tuple[int, ...]) -> Iterator[GrowingImages]:
    suffix = Path(output).suffix.lower()
    special = output == STANDARD or (os.path.exists(output) and not os.path.isfile(output))
    if special and suffix == ".npy":
        raise ValueError(f"{output} is not a regular file, so it cannot hold a .npy array")
    if not special and suffix not in (".npy", *RAW_SUFFIXES):
        raise ValueError(
            f"cannot stream to {output}: name a .npy, {' or '.join(RAW_SUFFIXES)} file, a pipe, or "
            f"{STANDARD} for standard output"
        )
    with growing(output, feed) as target:
        images = GrowingImages(target, shape)
        try:
            yield images
        finally:
            images.settle()
