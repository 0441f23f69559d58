"""What one cell of a table says."""

import math
import re
from enum import Enum

_LONGEST = 64
_MISSING = re.compile(r"|#?n/?a|null|none|-?nan\(ind\)|#[a-z]+(/0)?[!?]", re.IGNORECASE)
_SPECIAL = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '’\u00a0\u202f]\d{3})+(\.\d*)?")
_STAMP = re.compile(r"\d{1,4}([-/.:])\d{1,2}(\1\d|$).*")
SWAP_MARKS = str.maketrans(",.", ".,")


class Kind(Enum):
    BLANK = 0
    NUMBER = 1
    STAMP = 2
    """A date or a time of day."""
    TEXT = 3


def number(cell: str, decimal: str | None) -> float | None:
    """The cell's value: NaN if it is missing, and None if it is not a number.

    Digits may be grouped in threes, unless the `decimal` mark is not known.
    """
    text = cell.strip().replace("−", "-")
    if len(text) > _LONGEST:
        return None
    text = text.translate(SWAP_MARKS) if decimal == "," else text
    if _PLAIN.fullmatch(text) or _SPECIAL.fullmatch(text):
        return float(text)
    if _MISSING.fullmatch(text):
        return math.nan
    if decimal is not None and _GROUPED.fullmatch(text):
        return float(re.sub(r"[^\d.+-]", "", text))
    return None


def kind(cell: str) -> Kind:
    if not cell.strip():
        return Kind.BLANK
    if number(cell, ".") is not None or number(cell, ",") is not None:
        return Kind.NUMBER
    return Kind.STAMP if _STAMP.fullmatch(cell.strip()) else Kind.TEXT
