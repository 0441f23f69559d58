"""Tables as text, for the reports of both papers."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

Row = Sequence[object]


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5)


def markdown_table(header: Row, rows: Iterable[Row]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return np.format_float_positional(value, 3, fractional=False, trim="-")
        return str(value)

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def csv_table(header: Row, rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
