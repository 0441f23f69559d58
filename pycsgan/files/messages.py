"""Errors that the readers share, and their wording."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MOST_LISTED = 12


def setting(keyword: str, value: str = "") -> str:
    """Names a setting for both kinds of caller, since the commands pass these errors on."""
    flag = f"--{keyword.replace('_', '-')} {value}".strip()
    return f"{flag} ({keyword}= in Python)"


def listing(items: Iterable[str]) -> str:
    names = list(items)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def check_least(least: int, **settings: float | None) -> None:
    for keyword, value in settings.items():
        if value is not None and not value >= least:
            raise ValueError(f"{keyword} must be at least {least}; got {value}")


def check_frame_axis(frame_axis: str | None) -> None:
    if frame_axis not in (None, "first", "last"):
        raise ValueError(f"frame_axis must be 'first' or 'last'; got {frame_axis!r}")


@contextmanager
def reading_as(name: object, form: str, remedy: str = "copy or save it again") -> Iterator[None]:
    """Blames the file for what a library raises: on damage, parsers raise nearly any type."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise ValueError(f"cannot read {name} as {form} ({cause}); {remedy}") from error
