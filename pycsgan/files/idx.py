"""The IDX array format that MNIST and Fashion-MNIST come in, plain or gzipped."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycsgan.files.stored import check_size

_GZIP_MAGIC = b"\x1f\x8b"
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Reading in pieces keeps a false header from reserving memory that the file cannot fill.
_PIECE_BYTES = 1 << 24


def is_idx(path: Path) -> bool:
    """Tell by content, as IDX files have no agreed suffix. Any gzip file counts."""
    with path.open("rb") as file:
        start = file.read(4)
    return start.startswith(_GZIP_MAGIC) or _is_magic(start)


def read_idx(path: Path) -> NDArray[Any]:
    """Return the file's array in native byte order, or raise ValueError."""
    with path.open("rb") as file:
        zipped = file.read(2) == _GZIP_MAGIC
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            magic = file.read(4)
            if not _is_magic(magic):
                raise ValueError(f"{path} is gzipped, but not an IDX file; unpack it first")
            sizes = file.read(4 * magic[3])
            if len(sizes) < 4 * magic[3]:
                raise ValueError(f"{path} ends inside its IDX header; fetch it again")
            shape = np.frombuffer(sizes, ">u4").tolist()
            dtype = np.dtype(_DTYPES[magic[2]])
            expected = math.prod(shape) * dtype.itemsize
            check_size(path, tuple(shape), dtype.itemsize)
            data = bytearray()
            while len(data) <= expected and (piece := file.read(_PIECE_BYTES)):
                data += piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}); fetch it again") from error
    if len(data) != expected:
        found = "more" if len(data) > expected else len(data)
        raise ValueError(
            f"{path} declares shape {tuple(shape)}, which is {expected} bytes, but holds {found}; "
            "fetch it again"
        )
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _is_magic(start: bytes) -> bool:
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and start[3] > 0
