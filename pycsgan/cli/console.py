"""What commands print: results on standard output, and everything else on standard error."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from pycsgan.files.decoded import Decoded

DONE, FAILED, FLAGGED, INTERRUPTED = 0, 1, 3, 130


def show(options: Namespace, facts: dict[str, Any], lines: Iterable[str]) -> None:
    """Print `facts` under --json, and otherwise `lines`."""
    if options.json:
        print(json.dumps(_finite(facts), indent=2))
    else:
        text, encoding = "\n".join(map(_printable, lines)), sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def warn(message: str) -> None:
    print(f"pycsgan: warning: {_printable(message)}", file=sys.stderr)


def warn_of_flagged(done: Decoded) -> None:
    if done.flagged:
        kinds = ", ".join(f"{count:,} {name}" for name, count in done.flagged.most_common())
        more = ", ..." * (done.flagged.total() > len(done.first_flagged))
        advice = "Clean data holds as many" if done.ok else "pycsgan eval --frames can tell why"
        listed = ", ".join(map(str, done.first_flagged)) + more
        warn(
            f"{done.flagged.total():,} of {counted(done.frames, 'frame')} flagged "
            f"({kinds}): {listed}, counting from 0. {advice}."
        )


def fail(options: Namespace, message: str) -> None:
    print(f"pycsgan: error: {_printable(message)}", file=sys.stderr)
    if options.json:
        print(json.dumps({"error": message}))


def shows_progress(options: Namespace) -> bool:
    return sys.stderr.isatty() if options.progress is None else options.progress


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def scale(levels: tuple[float, float] | None) -> list[str]:
    """A line on the scale of 8-bit pictures, if any were written."""
    return [] if levels is None else ["Black is {:.4g} and white is {:.4g}.".format(*levels)]


def _printable(text: str) -> str:
    """Names and metadata in files are someone else's text, and must not drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
