"""Recordings of readings, in any file form, split into frames."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan.files.containers import open_container
from pycsgan.files.messages import check_frame_axis, check_least, setting
from pycsgan.files.names import Source, is_container, is_table, split_source
from pycsgan.files.raw import open_raw
from pycsgan.files.stored import Index, Stored, check_size
from pycsgan.files.tables import open_table

USUAL_NAMES = ("y", "measurements", "measurement", "readings", "counts", "frames")


@dataclass(frozen=True)
class Recording:
    """Frames that are still in their file."""

    stored: Stored
    readings: int
    frames: tuple[int, ...]
    """The axes that count frames: none for a single frame, and usually one."""
    arrangement: str
    """Frames are "rows", "columns" (the readings' axis is first) or a flat "stream"."""

    def __len__(self) -> int:
        return math.prod(self.frames)

    def pieces(self, most: int) -> Iterator[np.ndarray]:
        """Every frame in order, as at least one array (count, readings) of up to `most` frames."""
        frames = self.frames or (1,)
        if not len(self):
            yield np.empty((0, self.readings), np.float32)
            return
        axis = next(k for k in range(len(frames)) if math.prod(frames[k + 1 :]) <= most)
        step, inner = most // math.prod(frames[axis + 1 :]), len(frames) - axis - 1
        for outer in np.ndindex(frames[:axis]):
            for start in range(0, frames[axis], step):
                span = slice(start, min(start + step, frames[axis]))
                yield self._read((*outer, span, *(slice(None),) * inner))

    def read(self) -> np.ndarray:
        """All of it, as (*frames, readings) in the file's own type."""
        shape = (*self.frames, self.readings)
        check_size(self.stored.name, shape, self.stored.itemsize)
        return self._read(tuple(slice(0, size) for size in self.frames or (1,))).reshape(shape)

    def _read(self, index: Index) -> np.ndarray:
        if self.arrangement == "stream":
            (span,) = index
            assert isinstance(span, slice)
            span = slice(span.start * self.readings, span.stop * self.readings)
            values = self.stored.read(tuple(0 if n == 1 else span for n in self.stored.shape))
        elif self.arrangement == "columns":
            values = np.moveaxis(self.stored.read((slice(None), *index)), 0, -1)
        else:
            values = self.stored.read((*index, slice(None)))
        return values.reshape(-1, self.readings)


def read_measurements(source: Source, readings: int, **options: Any) -> np.ndarray:
    """A whole recording as (*frames, readings). The options are those of `open_measurements`."""
    with open_measurements(source, readings, **options) as recording:
        return recording.read()


@contextmanager
def open_measurements(
    source: Source,
    readings: int,
    *,
    frame_axis: str | None = None,
    limit: int | None = None,
    dtype: Any = None,
    byte_order: str | None = None,
    skip: int = 0,
    columns: str | None = None,
    decimal: str | None = None,
) -> Iterator[Recording]:
    """Open a recording, to be read a piece at a time.

    Args:
        source: A .npy, .npz, .mat, HDF5, CSV or raw binary file. "scan.mat:y" names a variable.
        readings: How many readings make a frame: `decoder.readings`.
        frame_axis: "first" if each row is a frame, or "last" if each column is. It is needed
            only when both would fit.
        limit: Take only the first so many frames.
        dtype, byte_order: For raw binary, the type of a reading, and "little" or "big".
        skip: Bytes of a raw file, or lines of a table, to pass over.
        columns: A table's columns of readings, counted from 1: "3", "2-40" or "2-".
        decimal: A table's decimal mark, "point" or "comma", where the numbers do not show it.

    Raises:
        FileNotFoundError: There is no such file.
        TypeError: The readings are complex.
        ValueError: The file is damaged or ambiguous, or does not hold whole frames.
    """
    check_frame_axis(frame_axis)
    check_least(1, readings=readings, limit=limit)
    check_least(0, skip=skip)
    path, variable = split_source(source)
    raw = {"dtype": dtype, "byte_order": byte_order}
    text = {"columns": columns, "decimal": decimal}
    with ExitStack() as stack:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder; name the file of readings in it")
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file; save the readings to one first")
        if is_container(path):
            _refuse(path, "describes its own arrays", raw | text | {"skip": skip or None})
            stored = open_container(path, variable, USUAL_NAMES, stack)
        elif dtype is None and is_table(path):
            _refuse(path, "is read as a table", raw)
            stored = open_table(path, stack, readings, decimal=decimal, columns=columns, skip=skip)
        else:
            stored = open_raw(path, dtype, byte_order, skip, limit and limit * readings)
            _refuse(path, "is read as raw binary", text)
        recording = _in_frames(stored, readings, frame_axis, limit)
        if limit is not None and len(recording) > limit:
            rest = recording.frames[1:]
            recording = replace(recording, frames=(max(1, limit // math.prod(rest)), *rest))
        yield recording


def _refuse(path: Path, reason: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{path} {reason}, so {setting(name)} does not apply")


def _in_frames(
    stored: Stored, readings: int, frame_axis: str | None, limit: int | None
) -> Recording:
    shape, size = stored.shape, math.prod(stored.shape)
    found = f"{stored.name} has shape {shape}" + (f" ({stored.note})" if stored.note else "")
    rows = len(shape) > 1 and shape[-1] == readings and frame_axis != "last"
    columns = len(shape) > 1 and shape[0] == readings and frame_axis != "first"
    if rows and columns and size > 1:
        raise ValueError(
            f"{found}, so its frames of {readings} readings may be rows or columns; give "
            f"{setting('frame_axis', 'first for rows, or last for columns')}"
        )
    if rows:
        return Recording(stored, readings, shape[:-1], "rows")
    if columns and size != readings:
        return Recording(stored, readings, shape[1:], "columns")
    if size != max(shape, default=1) or size < readings:
        expected = {"first": f"(frames, {readings})", "last": f"({readings}, frames)"}
        choose = f". Choose columns with {setting('columns', 'FIRST-LAST')}"
        raise ValueError(
            f"{found}, but a frame has {readings} readings: expected "
            + expected.get(frame_axis or "", " or ".join(expected.values()))
            + (choose if is_table(Path(stored.name)) else "")
        )
    count, spare = divmod(size, readings)
    if spare and not (limit and limit <= count):
        raise ValueError(
            f"{found}: {count} frame(s) of {readings} readings, and {spare} over. If it starts "
            f"with a header, pass over that with {setting('skip', 'N')}; if its end was cut off, "
            f"give {setting('limit', str(count))}"
        )
    return Recording(stored, readings, () if size == readings else (count,), "stream")
