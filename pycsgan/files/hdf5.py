"""The arrays in an HDF5 file, which is also what MATLAB's -v7.3 writes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pycsgan.files.messages import reading_as
from pycsgan.files.stored import MATLAB_TYPES, Index, Stored, check_size

# Room for the chunks that one piece of a recording touches, so that none is unpacked twice.
_CACHE = {"rdcc_nbytes": 32 << 20, "rdcc_nslots": 10007}


def is_hdf5(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def catalogue(path: Path, stack: ExitStack) -> dict[str, Stored]:
    """Links, and data that is kept in other files, are not followed."""
    arrays: dict[str, Stored] = {}

    def visit(name: str, item: Any) -> None:
        if matlab:
            name = name.replace("/", ".")
            if not _is_matlab_array(name, item):
                return
        if matlab and "MATLAB_sparse" in item.attrs:
            arrays[name] = _sparse(f"{path}:{name}", item)
        elif isinstance(item, h5py.Dataset) and _holds_numbers(item):
            arrays[name] = _dataset(f"{path}:{name}", item, matlab)

    with path.open("rb") as start:
        matlab = start.read(6) == b"MATLAB"
    with reading_as(
        path, "HDF5", "it may be cut short, or still open in the program that writes it"
    ):
        stack.enter_context(h5py.File(path, "r", **_CACHE)).visititems(visit)
    return arrays


def _matlab_class(item: Any) -> str:
    return str(np.asarray(item.attrs.get("MATLAB_class", "")).astype(str))


def _is_matlab_array(name: str, item: Any) -> bool:
    hidden = name.startswith("#") or "MATLAB_empty" in item.attrs
    return not hidden and _matlab_class(item) in MATLAB_TYPES


def _holds_numbers(dataset: Any) -> bool:
    numbers = dataset.dtype.kind in "biufc" or dataset.dtype.names == ("real", "imag")
    return numbers and dataset.shape is not None and not (dataset.external or dataset.is_virtual)


def _complete(values: np.ndarray) -> np.ndarray:
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _dataset(name: str, dataset: Any, matlab: bool) -> Stored:
    # HDF5 is row-major, so MATLAB stores each array with its axes reversed.
    step = -1 if matlab else 1
    logical = _matlab_class(dataset) == "logical"

    def fetch(index: Index) -> np.ndarray:
        with reading_as(name, "HDF5"):
            values = _complete(np.asarray(dataset[index[::step]]))
        values = values.astype(bool) if logical else values
        return values.T if matlab else values

    return Stored(name, dataset.shape[::step], dataset.dtype.itemsize, fetch, matlab)


def _sparse(name: str, group: Any) -> Stored:
    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1

    def fetch(index: Index) -> np.ndarray:
        check_size(name, shape, 8)
        with reading_as(name, "a sparse matrix"):
            values = _complete(group["data"][()])
            columns = np.repeat(np.arange(shape[1]), np.diff(group["jc"][()].astype(np.int64)))
            matrix = np.zeros(shape, values.dtype)
            matrix[group["ir"][()], columns] = values
        return matrix[index]

    return Stored(name, shape, 8, fetch, matlab=True)
