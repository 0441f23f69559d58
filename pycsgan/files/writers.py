"""Writing arrays a piece at a time and atomically, in the form that a file's name asks for."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from pycsgan.files.containers import open_npy
from pycsgan.files.names import HDF5_SUFFIXES, RAW_SUFFIXES, Source
from pycsgan.runtime.atomic import checked_target, replacing

Piece = dict[str, np.ndarray]
"""Named arrays for some frames, which lie along the first axis. The first is the main one."""

MAX_MAT_BYTES = 1 << 28
"""SciPy builds a .mat file in memory."""

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", *HDF5_SUFFIXES[:2], *_SEPARATORS, *RAW_SUFFIXES)


def write_arrays(path: Source, frames: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    """Write `pieces`, at least one, which together fill the leading axes `frames`.

    A .npz, .mat or HDF5 file holds every array, and the other forms hold the main one. In a .mat
    file the frames' axes come last, as MATLAB has them.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in ARRAY_SUFFIXES:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(ARRAY_SUFFIXES)}")
    folder = checked_target(path).parent
    first, pieces = peek(pieces)
    size = check_room(path, folder, frames, first)
    if suffix == ".mat" and size > MAX_MAT_BYTES:
        raise ValueError(
            f"cannot write {size >> 20} MiB to {path}: the limit for .mat is {MAX_MAT_BYTES >> 20} "
            "MiB. Write .h5 instead, which MATLAB's h5read opens"
        )
    main = next(iter(first))
    with replacing(path) as draft:
        if suffix == ".npy":
            _write_npy({main: draft}, frames, first, pieces)
        elif suffix in HDF5_SUFFIXES:
            _write_hdf5(draft, frames, first, pieces)
        elif suffix == ".npz":
            with spooled(folder, frames, pieces) as files:
                _pack_npz(draft, files)
        elif suffix == ".mat":
            with spooled(folder, frames, pieces) as files:
                _pack_mat(draft, files, len(frames))
        else:
            _write_flat(draft, _SEPARATORS.get(suffix), (piece[main] for piece in pieces))


def peek(pieces: Iterable[Piece]) -> tuple[Piece, Iterator[Piece]]:
    rest = iter(pieces)
    first = next(rest)
    return first, chain([first], rest)


def check_room(path: Source, folder: Path, frames: tuple[int, ...], first: Piece) -> int:
    """The main array's size in bytes, which the disk must have free."""
    main = next(iter(first.values()))
    size = math.prod(frames + main.shape[1:]) * main.itemsize
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(f"cannot write {size >> 20} MiB to {path}: {free >> 20} MiB are free")
    return size


@contextmanager
def spooled(
    folder: Path, frames: tuple[int, ...], pieces: Iterable[Piece]
) -> Iterator[dict[str, Path]]:
    """Each array as a temporary .npy file in `folder`, for forms that cannot be appended to."""
    first, pieces = peek(pieces)
    with tempfile.TemporaryDirectory(".part", ".", folder) as scratch:
        files = {name: Path(scratch, f"{name}.npy") for name in first}
        _write_npy(files, frames, first, pieces)
        yield files


def spooled_pieces(file: Path, most: int) -> Iterator[np.ndarray]:
    """A file that was spooled with one axis of frames, `most` frames at a time."""
    stored = open_npy(str(file), file)
    for start in range(0, stored.shape[0], most):
        yield stored.read((slice(start, start + most),))


def _write_npy(
    files: dict[str, Path], frames: tuple[int, ...], first: Piece, pieces: Iterable[Piece]
) -> None:
    with ExitStack() as stack:
        streams = {name: stack.enter_context(file.open("wb")) for name, file in files.items()}
        for name, stream in streams.items():
            shape, dtype = frames + first[name].shape[1:], first[name].dtype
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
        for piece in pieces:
            for name, stream in streams.items():
                stream.write(piece[name].tobytes())


def _write_hdf5(
    draft: Path, frames: tuple[int, ...], first: Piece, pieces: Iterable[Piece]
) -> None:
    import h5py

    # HDF5 crashes when a write of data fails. So it only lays the arrays out, and they are filled
    # in here.
    places = {}
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    settings.set_obj_track_times(False)
    with draft.open("r+b") as stream:
        with h5py.File(stream, "w") as file:
            for name, values in first.items():
                kind = h5py.h5t.py_create(values.dtype, logical=True)
                space = h5py.h5s.create_simple(frames + values.shape[1:])
                array = h5py.h5d.create(file.id, name.encode(), kind, space, settings)
                places[name] = array.get_offset()
        for piece in pieces:
            for name, values in piece.items():
                if values.size:
                    stream.seek(places[name])
                    places[name] += stream.write(values.tobytes())


def _pack_npz(draft: Path, files: dict[str, Path]) -> None:
    with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
        for file in files.values():
            archive.write(file, file.name)


def _pack_mat(draft: Path, files: dict[str, Path], axes: int) -> None:
    import scipy.io

    arrays = {
        name: np.moveaxis(np.load(file), range(axes), range(-axes, 0))
        for name, file in files.items()
    }
    with draft.open("wb") as stream:
        scipy.io.savemat(stream, arrays, oned_as="column")


def _write_flat(draft: Path, separator: str | None, pieces: Iterable[np.ndarray]) -> None:
    with draft.open("wb") as stream:
        for values in pieces:
            rows = values.reshape(len(values), math.prod(values.shape[1:]))
            if separator is None:
                stated = rows.dtype.byteorder == ">"
                stream.write(rows.astype(rows.dtype.newbyteorder(">" if stated else "<")).tobytes())
            else:
                # Enough digits to read back the same bits.
                form = "%.9g" if rows.dtype == np.float32 else "%.17g"
                np.savetxt(stream, rows, form, separator)
