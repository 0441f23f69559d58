"""Raw readings that are still arriving: from a pipe, or from a file that another program writes."""

import math
import os
import re
import select
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.files.messages import check_least, setting
from pycsgan.files.names import CONTAINER_SUFFIXES, STANDARD, TABLE_SUFFIXES, Source
from pycsgan.files.raw import raw_type

_CHUNK_BYTES, _FULLEST_PIPE = 1 << 16, 1 << 20
_FILE_INTERVAL, _PIPE_INTERVAL = 0.001, 0.025  # A pipe wakes its reader; a file has to be asked.
_OTHER_SUFFIXES = {*CONTAINER_SUFFIXES, *TABLE_SUFFIXES} - {".dat"}
_SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04", b"\x89HDF\r\n", b"MATLAB 5.0", b"MATLAB 7.3")
_LINES_OF_NUMBERS = re.compile(rb"(?=.*[\r\n])(?=.*\d\d)[^\x00-\x08\x0e-\x1f]+", re.DOTALL)
_SAMPLE_BYTES = 64


class Feed:
    """Iterates over flat arrays of readings, as soon as each is there."""

    def __init__(
        self,
        file: FileIO,
        name: str,
        kind: np.dtype,
        followed: bool,
        *,
        skip: int,
        most: int | None,
        idle: float,
        stopped: Callable[[], bool],
    ) -> None:
        self.name = name
        self.spare = b""
        """The bytes of a reading that is not yet whole."""
        self._file, self._kind, self._followed = file, kind, followed
        self._skip, self._idle, self._stopped = skip, idle, stopped
        self._end = math.inf if most is None else skip + most * kind.itemsize
        self._position = 0
        self._tail = b""  # The last bytes of readings so far.

    def comes_from(self, file: FileIO) -> bool:
        """Whether what is written to `file` would be read here. A socket goes both ways."""
        own = os.fstat(self._file.fileno())
        is_one_way = stat.S_ISREG(own.st_mode) or stat.S_ISFIFO(own.st_mode)
        return is_one_way and os.path.samestat(own, os.fstat(file.fileno()))

    def __iter__(self) -> Iterator[np.ndarray]:
        while self._position < self._end and (data := self._read()):
            if self._position == self._skip == 0 and not _may_be_raw(data, self._kind):
                raise _not_raw(self.name)
            header = max(0, self._skip - self._position)
            self._position += len(data)
            self._tail = (self._tail + data[header:])[-_SAMPLE_BYTES:]
            data = self.spare + data[header:]
            count = len(data) // self._kind.itemsize
            self.spare = data[count * self._kind.itemsize :]
            yield np.frombuffer(data, self._kind, count)
        if 0 < self._position < self._skip and not self._stopped():
            raise ValueError(
                f"{self.name} ended after {self._position} bytes, inside the {self._skip} that "
                f"{setting('skip')} passes over"
            )

    def _read(self) -> bytes:
        """The next bytes, or none if there are to be no more."""
        pipe, give_up = select.poll(), time.monotonic() + self._idle
        pipe.register(self._file, select.POLLIN)
        while not self._stopped():
            if pipe.poll(1000 * _PIPE_INTERVAL) and (data := self._take(_CHUNK_BYTES)) is not None:
                if self._followed:
                    self._check_same_recording()
                if data or not self._followed:
                    return data
                time.sleep(_FILE_INTERVAL)
            if time.monotonic() > give_up:
                return b""
        # What a pipe holds is nowhere else. One more read empties it, whatever its writer does.
        data = self._take(_FULLEST_PIPE) if not self._file.seekable() and pipe.poll(0) else None
        self._end = self._position
        return data or b""

    def _take(self, size: int) -> bytes | None:
        return self._file.read(int(min(size, self._end - self._position)))

    def _check_same_recording(self) -> None:
        """A writer that starts again can pass the old length before this reader looks."""
        descriptor, tail = self._file.fileno(), self._tail
        opened = os.fstat(descriptor)
        try:
            replaced = not os.path.samestat(opened, os.stat(self.name))
        except FileNotFoundError:
            replaced = False  # Its writer still holds it under another name.
        if replaced and opened.st_size <= self._position:
            fault = "replaced"
        elif opened.st_size < self._position:
            fault = "cut back"
        elif os.pread(descriptor, len(tail), self._position - len(tail)) != tail:
            fault = "rewritten"
        else:
            return
        raise OSError(
            f"{self.name} was {fault} after its first {self._position:,} bytes were decoded; start "
            "again for the new recording"
        )


@contextmanager
def open_feed(
    source: Source,
    dtype: Any,
    *,
    byte_order: str | None = None,
    skip: int = 0,
    most: int | None = None,
    idle: float | None = None,
    stopped: Callable[[], bool] = bool,
) -> Iterator[Feed]:
    """Open "-", a named pipe or a file. A pipe ends when it is closed, and a file is followed.

    Either also ends after `most` readings, after `idle` seconds with none, or once `stopped()`.
    """
    standard = source == STANDARD
    name = "standard input" if standard else os.path.expanduser(source)
    check_least(0, skip=skip, idle=idle)
    if Path(name).suffix.lower() in _OTHER_SUFFIXES:
        raise _not_raw(name)
    if not standard and not os.path.exists(name):
        raise FileNotFoundError(f"there is no file {name}; start its writer first")
    if not standard and os.path.isdir(name):
        raise IsADirectoryError(f"{name} is a folder; name the file of readings in it")
    kind = raw_type(name, dtype, byte_order)

    def open_at_once(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)

    with FileIO(0, closefd=False) if standard else FileIO(name, opener=open_at_once) as file:
        if file.isatty():
            raise ValueError(f"{name} is a terminal; pipe the readings in, or name their file")
        followed = not standard and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        patience = math.inf if idle is None else idle
        yield Feed(file, name, kind, followed, skip=skip, most=most, idle=patience, stopped=stopped)


def _may_be_raw(start: bytes, kind: np.dtype) -> bool:
    """A table ends in ASCII, whatever its title holds. One-byte counts can look just the same."""
    is_text = (
        kind.itemsize > 1
        and len(start) >= _SAMPLE_BYTES
        and start[-_SAMPLE_BYTES:].isascii()
        and _LINES_OF_NUMBERS.fullmatch(start)
    )
    return not (is_text or start.startswith(_SIGNATURES))


def _not_raw(name: str) -> ValueError:
    return ValueError(f"{name} is not raw binary, so it cannot be streamed; use pycsgan decode")
