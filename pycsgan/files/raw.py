"""Raw binary readings, whose type and byte order are never guessed."""

from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.files.messages import setting
from pycsgan.files.names import CONTAINER_SUFFIXES, TABLE_SUFFIXES
from pycsgan.files.stored import Stored, mapped

_BYTE_ORDERS = {"little": "<", "big": ">"}


def open_raw(
    path: Path, dtype: Any, byte_order: str | None, skip: int, wanted: int | None
) -> Stored:
    """The flat readings after `skip` bytes. The end may be cut if the `wanted` ones are whole."""
    if dtype is None:
        raise ValueError(
            f"{path} is not one of {', '.join(CONTAINER_SUFFIXES + TABLE_SUFFIXES)}. If it is raw "
            f"binary, give the type of a reading with {setting('dtype', 'TYPE')}, such as int16"
        )
    kind = raw_type(str(path), dtype, byte_order)
    size = max(0, path.stat().st_size - skip)
    count, spare = divmod(size, kind.itemsize)
    if spare and not (wanted and wanted <= count):
        raise ValueError(
            f"{path} has {size} bytes, which is not a whole number of {kind.name} readings. Check "
            f"the type, pass over a header with {setting('skip', 'BYTES')}, or stop before a cut "
            f"end with {setting('limit', 'FRAMES')}"
        )
    return mapped(str(path), path, kind, (count,), skip)


def raw_type(name: str, dtype: Any, byte_order: str | None) -> np.dtype:
    """The type of a reading in the raw binary source `name`, which has to be stated in full."""
    try:
        kind = np.dtype(dtype)
    except (TypeError, SyntaxError):
        kind = np.dtype(object)
    # To NumPy these two are 64 bits wide, and to C and LabVIEW 32.
    if kind.kind not in "iuf" or (isinstance(dtype, str) and dtype in ("int", "float", "uint")):
        raise ValueError(f"dtype must be a real type with its size, such as int16; got {dtype!r}")
    marked = dtype[0] if isinstance(dtype, str) else kind.byteorder
    stated = {mark for mark in (marked, _BYTE_ORDERS.get(byte_order or "")) if mark in ("<", ">")}
    if kind.itemsize > 1 and len(stated) != 1:
        raise ValueError(
            f"{name} does not record its byte order; give {setting('byte_order', 'little or big')}"
            ", once. LabVIEW writes big-endian by default, and most other programs little-endian"
        )
    return kind.newbyteorder(stated.pop() if stated else "|")
