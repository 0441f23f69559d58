"""Files that describe their own arrays: .npy, .npz, .mat and HDF5. Nothing is ever unpickled."""

import functools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from pycsgan.files.messages import listing, reading_as
from pycsgan.files.stored import Index, Stored, check_size, mapped


def open_container(
    path: Path, variable: str | None, usual_names: Sequence[str], stack: ExitStack
) -> Stored:
    """The array that is named, or the only one, or the only one that has a usual name.

    It can be read until `stack` closes.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return open_npy(str(path), path)
    if suffix == ".npz":
        arrays = _npz(path, stack)
    else:
        # SciPy and h5py are slow to import, so each waits for a file that needs it.
        import pycsgan.files.hdf5 as hdf5

        if suffix != ".mat" or hdf5.is_hdf5(path):
            arrays = hdf5.catalogue(path, stack)
        else:
            import pycsgan.files.matlab as matlab

            arrays = matlab.catalogue(path)
    return _choose(path, arrays, variable, usual_names)


def _choose(
    path: Path, arrays: dict[str, Stored], variable: str | None, usual_names: Sequence[str]
) -> Stored:
    held = listing(f"{name} {array.shape}" for name, array in arrays.items())
    if not arrays:
        raise ValueError(f"{path} holds no array of numbers; cells, text and objects are not read")
    if variable is not None:
        if (found := arrays.get(variable.lstrip("/"))) is None:
            raise ValueError(f"{path} has no array of numbers called {variable!r}; it has {held}")
        return found
    # Settings are saved beside the data, and a height is often called H.
    names = [name for name, array in arrays.items() if math.prod(array.shape) != 1] or list(arrays)
    wanted = {name.lower() for name in usual_names}
    usual = [name for name in names if name.replace(".", "/").split("/")[-1].lower() in wanted]
    for candidates in (names, usual):
        if len(candidates) == 1:
            return arrays[candidates[0]]
    raise ValueError(
        f"{path} holds several arrays: {held}. Name one, as in {path}:{(usual or names)[0]}"
    )


def open_npy(name: str, path: Path) -> Stored:
    with path.open("rb") as file, reading_as(name, "a NumPy array"):
        shape, fortran, dtype = _npy_header(file)
        offset = file.tell()
    if dtype.kind not in "biufc":
        raise ValueError(f"{name} holds {dtype}, not numbers; save a plain array with np.save")
    expected, found = math.prod(shape) * dtype.itemsize, path.stat().st_size - offset
    if found != expected or min(shape, default=0) < 0:
        cause = "it was cut short" if found < expected else "save one array to a file"
        raise ValueError(
            f"{name} declares shape {shape}, which is {expected} bytes, but holds {found}; {cause}"
        )
    return mapped(name, path, dtype, shape, offset, "F" if fortran else "C")


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _npz(path: Path, stack: ExitStack) -> dict[str, Stored]:
    def member(entry: zipfile.ZipInfo, name: str, shape: tuple[int, ...], size: int) -> Stored:
        # A zip cannot seek without unpacking from the start, so the array is unpacked once.
        @functools.cache
        def unpacked() -> Stored:
            check_size(name, shape, max(size, entry.file_size // max(math.prod(shape), 1)))
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "array.npy")
            with copy.open("wb") as file, reading_as(name, "a NumPy array"):
                shutil.copyfileobj(archive.open(entry), file)
            return open_npy(name, copy)

        def fetch(index: Index) -> np.ndarray:
            return unpacked().read(index)

        return Stored(name, shape, size, fetch)

    arrays = {}
    with reading_as(path, "a NumPy archive"):
        archive = stack.enter_context(zipfile.ZipFile(path))
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as file:
                    shape, _, dtype = _npy_header(file)
                if dtype.kind in "biufc":
                    key = entry.filename.removesuffix(".npy")
                    arrays[key] = member(entry, f"{path}:{key}", shape, dtype.itemsize)
    return arrays
