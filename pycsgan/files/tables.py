"""CSV and its relatives, as spreadsheets and instruments save them."""

import csv
import re
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from pycsgan.files.cells import SWAP_MARKS, Kind, kind, number
from pycsgan.files.messages import setting
from pycsgan.files.stored import Stored, mapped
from pycsgan.files.table_layout import (
    Layout,
    Row,
    doubtful_mark,
    find_layout,
    is_axis,
    rows_of,
    trimmed,
)

MAX_LINE = 1 << 24
_SAMPLE_LINES, _FEWEST_SAMPLE_LINES, _SAMPLE_CHARACTERS = 300, 12, 1 << 16
_SUMMARY = re.compile(r"(grand )?total|sum|mean|average", re.IGNORECASE)
_MARKS = {None: None, "point": ".", "comma": ","}


def open_table(
    path: Path,
    stack: ExitStack,
    length: int | None = None,
    *,
    decimal: str | None = None,
    columns: str | None = None,
    skip: int = 0,
) -> Stored:
    """The table's readings as (rows, columns), readable until `stack` closes.

    They are parsed once, into a temporary file. So the shape is known, and a bad cell is found,
    before any frame is decoded. `length` is how many numbers make one frame, if that is known.
    """
    if decimal not in _MARKS:
        raise ValueError(f"decimal must be 'point' or 'comma'; got {decimal!r}")
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
    with path.open(encoding="utf-8-sig", errors="replace") as file, copy.open("wb") as values:
        lines = _lines(path, file, skip)
        sample = _sample(lines)
        try:
            layout = find_layout(str(path), sample, length, _MARKS[decimal], columns)
            for row in _parse(path, chain(sample, lines), layout):
                values.write(row)
        except csv.Error as error:
            raise ValueError(f"cannot read {path} as a table ({error}); check its quotes") from None
    width, dtype = len(layout.columns), np.dtype(np.float64)
    rows = copy.stat().st_size // (dtype.itemsize * width)
    table = mapped(str(path), copy, dtype, (rows, width))
    if length == rows - 1 and length != width and is_axis(table.read((0, slice(None)))):
        # A spectrometer's header, which is its wavelengths.
        table = mapped(str(path), copy, dtype, (rows - 1, width), offset=dtype.itemsize * width)
    return replace(table, note=layout.note)


def _lines(path: Path, file: IO[str], skip: int) -> Iterator[str]:
    """Skipped lines are made blank, so that the rest keep their numbers."""
    for count, line in enumerate(iter(lambda: file.readline(MAX_LINE), "")):
        if "\0" in line:
            raise ValueError(
                f"{path} is not UTF-8 text. Save a table as UTF-8 CSV; for raw binary readings, "
                f"give {setting('dtype', 'TYPE')}"
            )
        if len(line) == MAX_LINE:
            raise ValueError(f"{path}, line {count + 1}: a line may have {MAX_LINE:,} characters")
        yield line if count >= skip else ""


def _sample(lines: Iterator[str]) -> list[str]:
    sample, filled, characters = [], 0, 0
    for line in lines:
        sample.append(line)
        filled, characters = filled + bool(line.strip()), characters + len(line)
        enough = filled >= _FEWEST_SAMPLE_LINES and characters >= _SAMPLE_CHARACTERS
        if enough or filled == _SAMPLE_LINES:
            break
    return sample


def _parse(path: Path, lines: Iterator[str], layout: Layout) -> Iterator["array[float]"]:
    # After a sample of whole numbers, 1.234 may be thousands, until a cell such as 1.5 settles it.
    unsettled, doubt = layout.decimal is None and layout.separator in ";\t", None
    for line, row in rows_of(lines, layout.separator):
        if line < layout.first_line:
            continue
        values = _plain(row, layout)
        if values is None and trimmed(row) not in layout.header:  # Joined logs repeat the header.
            values = _careful(f"{path}, line {line}", line == layout.first_line, row, layout)
        if values is None:
            continue
        if unsettled and (marked := [row[k] for k in layout.columns if "." in row[k]]):
            doubt = doubt or doubtful_mark(f"{path}, line {line}", marked[0])
            unsettled = all(number(cell, ",") is not None for cell in marked)
        yield values
    if unsettled and doubt:
        raise doubt


def _plain(row: Row, layout: Layout) -> "array[float] | None":
    """The usual row, quickly. None leaves it to `_careful`."""
    if len(row) < layout.width or any(row[layout.width :]) or _SUMMARY.match(row[0]):
        return None
    if layout.header and row[: layout.width] == layout.header[-1]:
        return None
    cells = [row[index] for index in layout.columns]
    if layout.decimal == ",":
        cells = [cell.translate(SWAP_MARKS) for cell in cells]
    try:
        return array("d", map(float, cells))
    except ValueError:
        return None


def _careful(place: str, first: bool, row: Row, layout: Layout) -> "array[float]":
    remedy = "mend it" + f", or if it is a title, give {setting('skip', 'LINES')}" * first
    if _SUMMARY.fullmatch(row[0].strip(" :")):
        raise ValueError(f"{place}: {row[0]!r} starts a summary, not a frame; remove that line")
    extra = any(kind(cell) is Kind.NUMBER for cell in row[layout.width :])
    if len(row) <= max(layout.columns) or extra:
        raise ValueError(
            f"{place}: expected {layout.width} cells as in the other rows, got "
            f"{len(trimmed(row))}; {remedy}"
        )
    values = array("d")
    for index in layout.columns:
        if (value := number(row[index], layout.decimal)) is None:
            if kind(row[index]) is Kind.NUMBER:
                remedy = f"use one decimal mark, and name it with {setting('decimal', 'MARK')}"
            raise ValueError(
                f"{place}, column {index + 1}: {row[index]!r:.40} is not a number; {remedy}"
            )
        values.append(value)
    return values
