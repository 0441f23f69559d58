"""Finding, from a table's first lines, its separator, its decimal mark and its readings."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pycsgan.files.cells import Kind, kind, number
from pycsgan.files.messages import listing, setting

Row = list[str]

_SEPARATORS = "\t;,| "
_RULE = re.compile(r"[-=_*+|\s]{3,}")
_UNSPLIT = re.compile(r"[\t;|]|\D,|,$")
_AXIS_NAME = re.compile(
    r"(no|nr|t|idx|index|id|row|frame|sample|pattern|shot|scan|seconds|x.value|unnamed.*"
    r"|(elapsed|epoch|unix|date|time|timestamp|zeit)(\W?_?(time|stamp|date|utc))?)"
    r"[\s_.]*(#|no\.?|nr\.?|number|index|idx|id|[mnuµ]?s|sec)?\s*([(\[/].*)?",
    re.IGNORECASE,
)
# Eight random readings rise from first to last once in 40,320 times.
_CONVINCING_RUN = 8


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str | None
    """None if no number has shown a mark."""
    first_line: int
    """Where the data starts, counting from 1."""
    header: list[Row]
    width: int
    columns: list[int]
    """Those that hold readings, from 0."""
    note: str


def rows_of(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Rows and their line numbers, without blank rows, rules and comments."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        start = row[0].strip() if row else ""
        if start[-1:].isdigit() and start[0] not in "#%":
            yield reader.line_num, row
        elif start[:1] in ("#", "%") and number(start, ".") is None:
            continue
        elif any(cell.strip() and not _RULE.fullmatch(cell) for cell in row):
            yield reader.line_num, row


def trimmed(row: Row) -> Row:
    """Without the blanks that a separator at the end of a line leaves."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return [cell.strip() for cell in row[:end]]


def is_axis(values: np.ndarray) -> bool:
    """Whether these are times, indices or wavelengths: readings do not rise so regularly."""
    steps = np.diff(values)
    if len(values) < 3 or not (steps > 0).all():
        return False
    return len(values) >= _CONVINCING_RUN or bool(np.ptp(steps) <= 0.1 * steps.mean())


def find_layout(
    name: str, lines: Sequence[str], length: int | None, decimal: str | None, columns: str | None
) -> Layout:
    """`length` is how many numbers make one frame, if that is known."""
    separator = max(_SEPARATORS, key=lambda candidate: _coverage(lines, candidate))
    first_line, header, data = _split(name, lines, separator)
    if separator == "," and _commas_are_decimal(name, first_line, header, data, decimal):
        separator, decimal = "\t", ","
        first_line, header, data = _split(name, lines, separator)
    width = Counter(map(len, data)).most_common(1)[0][0]
    header = [row for row in header if len(row) >= width]
    cells = list(zip(*(row + [""] * (width - len(row)) for row in data), strict=False))[:width]
    numeric = [index for index in range(width) if Kind.NUMBER in map(kind, cells[index])]
    decimal = decimal or _decimal_mark(name, separator, [cells[index] for index in numeric])
    if columns is not None:
        return Layout(separator, decimal, first_line, header, width, _named(columns, width), "")
    # A lone column that counts is a list of rows if no frame is looked for, and else an index.
    listed = width == 1 and length is None
    kept = numeric if listed else _reading_columns(numeric, cells, header, decimal, length)
    if length is not None:
        _check_order(name, length, header, cells, kept)
    left_out = [
        f"column {index + 1} ({(header[0][index] if header else '') or cells[index][0]!r:.40})"
        for index in sorted(set(range(width)) - set(kept))
        if any(cells[index]) or any(row[index] for row in header)
    ]
    notes = [f"left out {listing(left_out)}"] * bool(left_out)
    note = "; ".join(notes + [f"from line {first_line}"] * (first_line > 1))
    if not kept:
        raise ValueError(
            f"{name} has no column of readings: {note}. Write numbers without units, or choose "
            f"columns with {setting('columns', 'N')}"
        )
    return Layout(separator, decimal, first_line, header, width, kept, note)


def _coverage(lines: Sequence[str], separator: str) -> int:
    """How many characters this separator makes into numbers."""
    try:
        rows = [trimmed(row) for _, row in rows_of(lines, separator)]
    except csv.Error:  # A wide row, left unsplit, is over the csv module's limit for a cell.
        return -1
    if separator == " ":  # Spaces also set units apart, in rows that something else separates.
        rows = [row for row in rows if not any(map(_UNSPLIT.search, row))]
    # A line that was not split at all must not pass for one number with its digits grouped.
    return sum(
        len(cell)
        for row in rows
        for cell in row
        if (kind(cell) is Kind.NUMBER if len(row) > 1 else number(cell, None) is not None)
    )


def _split(name: str, lines: Sequence[str], separator: str) -> tuple[int, list[Row], list[Row]]:
    """The data's first line, the header rows just above it, and the rows from there on."""
    numbered = [(line, trimmed(row)) for line, row in rows_of(lines, separator)]
    rows = [row for _, row in numbered]
    kinds = [tuple(map(kind, row)) for row in rows]
    weights = Counter({k: count * k.count(Kind.NUMBER) for k, count in Counter(kinds).items()})
    if not any(weights.values()):
        example = f"; its last line is {lines[-1].strip()!r:.60}" if rows else ""
        raise ValueError(f"{name} holds no rows of plain numbers{example}")
    # Of equally common forms, the last: a header of numbers comes before its single row.
    usual = max(reversed(weights), key=weights.__getitem__)

    def numbers_its_columns(place: int) -> bool:
        """As pandas and spectrometers write their headers."""
        if place + 1 == len(rows) or len(rows[place]) != len(usual):
            return False
        values = _values(rows[place], ".")
        if kinds[place][0] is not Kind.NUMBER and kinds[place][0] is not usual[0]:
            values = np.fmax(values, _values(rows[place], ","))[1:]
            return bool(np.isfinite(values).all() and (np.diff(values) > 0).all())
        return len(values) >= 3 and _counts(values)

    def is_data(place: int) -> bool:
        if Kind.NUMBER not in kinds[place] or numbers_its_columns(place):
            return False
        # A damaged first row must raise an error as later ones do, and not pass for a title.
        wide = len(usual) >= 4 and kinds[place].count(Kind.NUMBER) >= len(usual) / 4
        titled = Kind.TEXT in kinds[place]
        indexed = len(rows[place]) == len(usual) and kinds[place][0] is usual[0] is not Kind.TEXT
        if indexed or (wide and len(rows[place]) >= len(usual) - 1):
            return True
        return kinds[place] == usual or not titled

    start = next((place for place in range(len(rows)) if is_data(place)), len(rows) - 1)
    header = [
        rows[place]
        for place in range(max(0, start - 2), start)
        if numbers_its_columns(place) or not {Kind.NUMBER, Kind.STAMP} & set(kinds[place])
    ]
    return numbered[start][0], header, rows[start:]


def _values(cells: Iterable[str], decimal: str | None) -> np.ndarray:
    return np.array([number(cell, decimal) for cell in cells], float)


def _counts(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _commas_are_decimal(
    name: str, line: int, header: list[Row], data: list[Row], decimal: str | None
) -> bool:
    """Whether rows such as 12,5 hold one number rather than two."""
    lines = [",".join(row) for row in data]
    if max(map(len, data)) != 2 or any("." in text or number(text, ",") is None for text in lines):
        return False
    if decimal is not None:
        return decimal == ","
    if any(len(row) == 1 or row[0] == "-0" or re.match(r"0\d", row[1]) for row in data):
        return True
    indices = _values((row[0] for row in data), ".")
    if any(len(row) == 2 for row in header) or (len(indices) >= 3 and _counts(indices)):
        return False
    raise ValueError(
        f"{name}, line {line}: {lines[0]!r} may be one number or two; say which mark is the "
        f"decimal one with {setting('decimal', 'point or comma')}"
    )


def _decimal_mark(name: str, separator: str, columns: list[tuple[str, ...]]) -> str | None:
    marked = [cell for column in columns for cell in column if "." in cell or "," in cell]
    votes = sum((number(c, ".") is not None) - (number(c, ",") is not None) for c in marked)
    if votes:
        return "." if votes > 0 else ","
    if not marked:
        return None
    # All that is left is like 1.234 or 1,234. Points group digits only where commas cannot.
    bare = any(cell.lstrip("+-").isdigit() for column in columns[1:] or columns for cell in column)
    doubtful = [c for c in marked if "," in c or separator == ";" or (separator == "\t" and bare)]
    if doubtful:
        raise doubtful_mark(name, doubtful[0])
    return "."


def doubtful_mark(place: str, cell: str) -> ValueError:
    return ValueError(
        f"{place}: {cell!r} may have a decimal mark or a thousands mark; say which mark is the "
        f"decimal one with {setting('decimal', 'point or comma')}"
    )


def _reading_columns(
    numeric: list[int],
    cells: list[tuple[str, ...]],
    header: list[Row],
    decimal: str | None,
    length: int | None,
) -> list[int]:
    def is_label(index: int) -> bool:
        names = [row[index] for row in header] if len(cells) > 1 else []
        if any(map(_AXIS_NAME.fullmatch, names)) or (index == 0 and names and not any(names)):
            return True
        start = cells[index][:_CONVINCING_RUN]
        if len(start) < _CONVINCING_RUN or not _counts(_values(start, decimal)):
            return False
        return _counts(_values(cells[index], decimal))

    kept = [index for index in numeric if not is_label(index)]
    while (
        len(cells) > 1
        and kept
        and len(kept) != length
        and is_axis(_values(cells[kept[0]], decimal))
    ):
        del kept[0]
    return kept


def _check_order(
    name: str, length: int, header: list[Row], cells: list[tuple[str, ...]], kept: list[int]
) -> None:
    """Labels such as y0, y1, y10, y2 may mean a table that was sorted, or patterns that were."""
    if len(kept) == length:
        runs = [[row[index] for index in kept] for row in header]
    else:
        runs = [list(column[:length]) for index, column in enumerate(cells) if index not in kept]
    for labels in runs:
        matches = [re.fullmatch(r"\D*(\d{1,9})\D*", label) for label in labels]
        numbers = [int(match[1]) for match in matches if match]
        if len(numbers) == length and _counts(np.sort(numbers)) and numbers != sorted(numbers):
            raise ValueError(
                f"{name} numbers its readings out of order: {listing(labels)}. Sort them; or if "
                f"that is the decoder's order, name their columns with {setting('columns', 'LIST')}"
            )


def _named(columns: str, width: int) -> list[int]:
    """Column numbers as `cut` takes them: "3", "2-40", "2-" or "2,5-7"."""
    chosen: list[int] = []
    for part in columns.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:(-)(\d{0,9}))?\s*", part)
        first = int(match[1]) if match else 0
        last = int(match[3] or width) if match and match[2] else first
        if not 1 <= first <= last <= width:
            raise ValueError(
                f"columns must be numbers from 1 to {width}, such as '2' or '2-{width}'; "
                f"got {columns!r}"
            )
        chosen += range(first - 1, last)
    return chosen
