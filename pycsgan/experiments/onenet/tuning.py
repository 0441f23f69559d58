"""One search for ADMM's settings, applied alike to the projector and to the wavelet prior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

_STOPS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 750)
_LEAST_GAIN_DB = 0.02
_MOST_MOVES = 20


@dataclass(frozen=True)
class Setting:
    rho: float
    iterations: int
    threshold: float = 0.0
    """The wavelet prior's λ/ρ, or 0 for the projector."""
    levels: int | None = None
    """The wavelet's depth. By default, all that the image allows."""


def stops(most: int) -> list[int]:
    """The iteration counts that are worth comparing."""
    return [*(stop for stop in _STOPS if stop < most), most]


def tune(start: Setting, psnr_by_stop: Callable[[Setting], Mapping[int, float]]) -> Setting:
    """Halve or double rho, and any threshold, for as long as the best stop improves.

    The result has the earliest stop that is as good as the best, to within the least gain.
    """
    curve = cache(psnr_by_stop)

    def quality(setting: Setting) -> float:
        return max(curve(setting).values())

    fields = ("threshold", "rho") if start.threshold else ("rho",)
    moves = [(field, factor) for field in fields for factor in (0.5, 2.0)]
    best = start
    for _ in range(_MOST_MOVES):
        for field, factor in moves:
            trial = replace(best, **{field: getattr(best, field) * factor})
            if quality(trial) > quality(best) + _LEAST_GAIN_DB:
                # What helped once is tried first next time.
                moves.sort(key=(field, factor).__ne__)
                best = trial
                break
        else:
            break
    enough = quality(best) - _LEAST_GAIN_DB
    return replace(best, iterations=min(n for n, psnr in curve(best).items() if psnr >= enough))
