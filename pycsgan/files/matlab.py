"""The arrays in a .mat file older than v7.3. SciPy can only read such a variable whole."""

import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from pycsgan.files.messages import reading_as
from pycsgan.files.stored import MATLAB_TYPES, Index, Stored, check_size

_FORM, _REMEDY = "a MATLAB file", "save it again with -v7 or -v7.3"


def catalogue(path: Path) -> dict[str, Stored]:
    """The fields of a struct are named as in MATLAB: "scan.y"."""
    with path.open("rb") as file, reading_as(path, _FORM, _REMEDY):
        variables = scipy.io.whosmat(file)
    arrays = {}
    for name, shape, kind in variables:
        load = functools.cache(functools.partial(_load, path, name))
        if kind in MATLAB_TYPES or kind == "sparse":
            size = np.dtype(MATLAB_TYPES.get(kind, "float64")).itemsize
            arrays[name] = _stored(path, name, tuple(map(int, shape)), size, load)
        elif kind == "struct":
            for field, value in load().items():
                arrays[field] = _stored(path, field, value.shape, value.dtype.itemsize, load)
    return arrays


def _stored(
    path: Path, name: str, shape: tuple[int, ...], size: int, load: Callable[[], dict[str, Any]]
) -> Stored:
    @functools.cache
    def array() -> np.ndarray:
        check_size(f"{path}:{name}", shape, size)
        value = load()[name]
        with reading_as(path, _FORM, _REMEDY):
            if scipy.sparse.issparse(value):
                value.check_format()  # toarray() trusts the indices.
                return value.toarray()
        return value

    def fetch(index: Index) -> np.ndarray:
        return array()[index]

    return Stored(f"{path}:{name}", shape, size, fetch, matlab=True)


def _load(path: Path, name: str) -> dict[str, Any]:
    """The variable's arrays in their MATLAB classes.

    MATLAB stores whole doubles as narrow integers, which would be scaled as integer images are.
    SciPy's `mat_dtype` undoes that, but drops imaginary parts, so it is used for integers only.
    """

    def arrays(mat_dtype: bool) -> dict[str, Any]:
        with path.open("rb") as file, reading_as(path, _FORM, _REMEDY):
            variables = scipy.io.loadmat(file, variable_names=[name], mat_dtype=mat_dtype)
            return dict(_leaves(name, variables[name]))

    found = arrays(False)
    if narrow := [field for field, value in found.items() if value.dtype.kind in "iu"]:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            typed = arrays(True)
        found |= {field: typed[field] for field in narrow}
    return found


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value.dtype.kind in "biufc":
        yield name, value
    elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _leaves(f"{name}.{field}", value[field].item())
