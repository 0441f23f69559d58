"""The chart of error against latency, and its table."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_STYLES = (("o", "#0072b2"), ("s", "#e69f00"), ("^", "#d55e00"), ("D", "#009e73"))
_LEFT, _BELOW, _RIGHT = (
    {"xytext": (-8, -1), "ha": "right", "va": "center"},
    {"xytext": (0, -9), "ha": "center", "va": "top"},
    {"xytext": (8, -1), "ha": "left", "va": "center"},
)


@dataclass(frozen=True)
class Point:
    method: str
    runtime: str
    mse: float
    standard_error: float
    seconds: float


def table(points: Sequence[Point]) -> str:
    rows = [
        f"| {p.method} | {p.runtime} | {p.mse:.4f} ± {p.standard_error:.4f} | {_time(p.seconds)} |"
        for p in points
    ]
    return "\n".join(
        ["| Method | Runtime | MSE per pixel | One frame |", "|---|---|--:|--:|", *rows]
    )


def chart(points: Sequence[Point], title: str) -> Figure:
    """A marker for each runtime. A method's points, which must be adjacent, share a line."""
    figure = Figure(figsize=(8, 4.6), layout="constrained", facecolor="white")
    axes = figure.subplots()
    # These two have close neighbours above, and nothing below.
    outermost = {min(points, key=lambda p: p.mse), max(points, key=lambda p: p.seconds)}
    for name, group in itertools.groupby(points, lambda point: point.method):
        ordered = sorted(group, key=lambda point: point.seconds)
        _label(axes, name, ordered, below=not outermost.isdisjoint(ordered))
    runtimes = dict.fromkeys(point.runtime for point in points)
    for runtime, (marker, colour) in zip(runtimes, _STYLES, strict=True):
        places = [(point.seconds, point.mse) for point in points if point.runtime == runtime]
        axes.plot(*zip(*places, strict=True), marker, color=colour, markersize=8, label=runtime)
    times = [point.seconds for point in points]
    axes.set(xscale="log", xlabel="Time for one frame, on one thread", ylabel="MSE per pixel")
    axes.set(xlim=(min(times) / 8, max(times) * 6), ylim=(0, 1.15 * max(p.mse for p in points)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: _time(seconds)))
    axes.set_title(title, loc="left", fontsize=11)
    axes.annotate("↙ better", (0.015, 0.025), xycoords="axes fraction", color="0.4")
    axes.grid(color="0.93")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Runtime", loc="lower right", alignment="left", framealpha=1)
    return figure


def _label(axes: Axes, name: str, points: Sequence[Point], below: bool) -> None:
    """The outer times go to the sides, so that close points stay legible."""
    times, errors = [point.seconds for point in points], [point.mse for point in points]
    axes.plot(times, errors, color="0.7", linewidth=1)
    middle = geometric_mean([times[0], times[-1]]), max(errors)
    offset = 0, -17 if below else 9
    axes.annotate(name, middle, offset, textcoords="offset points", ha="center", weight="bold")
    for point in points:
        side = _RIGHT if point is points[-1] else _LEFT if point is points[0] else _BELOW
        place = point.seconds, point.mse
        axes.annotate(_time(point.seconds), place, textcoords="offset points", size=9, **side)


def _time(seconds: float) -> str:
    """Two significant figures."""
    rounded = float(f"{seconds:.2g}")
    unit, size = ("s", 1) if rounded >= 1 else ("ms", 1e-3) if rounded >= 1e-4 else ("µs", 1e-6)
    return f"{rounded / size:g} {unit}"
