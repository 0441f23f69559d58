"""Checks of the settings that users give to training."""

from numbers import Integral


def require(name: str, value: object, holds: bool, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def require_count(name: str, value: object, least: int = 1) -> None:
    holds = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    require(name, value, holds, f"an integer of at least {least}")
