"""What commands print: results on standard output, and everything else on standard error."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

DONE, FAILED, FLAGGED, INTERRUPTED = 0, 1, 3, 130


def show(options: Namespace, facts: dict[str, Any], lines: Iterable[str]) -> None:
    """Print `facts` under --json, and otherwise `lines`."""
    if options.json:
        print(json.dumps(_finite(facts), indent=2))
    else:
        print("\n".join(map(_printable, lines)))


def warn(message: str) -> None:
    print(f"pycsgan: warning: {_printable(message, sys.stderr)}", file=sys.stderr)


def fail(options: Namespace, message: str) -> None:
    print(f"pycsgan: error: {_printable(message, sys.stderr)}", file=sys.stderr)
    if getattr(options, "json", False):
        print(json.dumps({"error": message}))


def shows_progress(options: Namespace) -> bool:
    return sys.stderr.isatty() if options.progress is None else options.progress


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def _printable(text: str, stream: Any = None) -> str:
    """Names and metadata in files are someone else's text, and must not drive the terminal."""
    safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = (stream or sys.stdout).encoding or "utf-8"
    return safe.encode(encoding, "backslashreplace").decode(encoding)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
