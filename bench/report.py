"""The speed-up report, as Markdown that also lines up in a terminal."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from race import OURS, Row

Laps = list[float]
Table = dict[Row, dict[str, Laps]]

_TITLES = {
    "npgd": "NPGD",
    "step": "The gradient step, as a torch operator",
    "pgd": "PGD: one projection of 100 Adam steps",
    "paper": "NPGD (30 steps) and PGD (30 x 100 steps)",
    "admm": "ADMM: 50 passes",
    "factored": "ADMM, with deepinv given our factored z-update",
    "interfaces": "Each interface",
    "cold": "A new process",
}
_METHOD = """Times are medians over laps. A speed-up is over the row's fastest peer: the median and
the range of the ratios on each lap."""


class Results:
    """For each row and contender, the median seconds a call on each lap."""

    def __init__(self) -> None:
        self.seconds: Table = defaultdict(dict)
        self.failures: dict[tuple[Row, str], str] = {}

    def laps(self, row: Row, contender: str) -> Laps:
        return self.seconds[row].get(contender, [])

    def add_lap(self, row: Row, contender: str, seconds: float) -> None:
        self.seconds[row].setdefault(contender, []).append(seconds)

    def add_failure(self, row: Row, contender: str, error: Exception) -> bool:
        """Whether it is news."""
        new = (row, contender) not in self.failures
        self.failures[row, contender] = f"{type(error).__name__}: {error}".splitlines()[0]
        return new


def markdown(results: Results, machine: str) -> str:
    parts = [machine, _METHOD]
    for name, title in _TITLES.items():
        table = {
            row: best_settings(field)
            for row, field in results.seconds.items()
            if row.table == name and field
        }
        if table:
            parts += [f"### {title}", _times(table), _means(table), _three_ways(table)]
    if results.failures:
        lines = (
            f"- {row.table}, {row.name}, batch {row.frames}, {contender}: {reason}"
            for (row, contender), reason in results.failures.items()
        )
        parts += ["### Failed, and so left out above", "\n".join(lines)]
    return "\n\n".join(filter(None, parts)) + "\n"


def best_settings(field: dict[str, Laps]) -> dict[str, Laps]:
    """Each peer's laps under the setting that suits it best."""
    settings = defaultdict(list)
    for contender, laps in field.items():
        settings[contender.partition(":")[0]].append(laps)
    return {peer: min(choices, key=statistics.median) for peer, choices in settings.items()}


def speedups(field: dict[str, Laps], peer: str | None = None) -> Laps:
    """Ours against `peer`, or the fastest peer, on each lap. Empty if either did not run.

    The two times in a ratio were taken moments apart, so slow changes in the machine cancel.
    """
    rivals = [laps for name, laps in field.items() if name != OURS and peer in (None, name)]
    fastest = min(rivals, key=statistics.median, default=[])
    return [theirs / ours for theirs, ours in zip(fastest, field.get(OURS, []), strict=False)]


def _contenders(table: Table) -> list[str]:
    return list(dict.fromkeys(name for field in table.values() for name in field))


def _times(table: Table) -> str:
    names = _contenders(table)
    compared = any(speedups(field) for field in table.values())
    lines = [["ms a call", "batch", *names, *["speed-up (range)"] * compared]]
    for row, field in table.items():
        times = [_figure(1e3 * statistics.median(field[n])) if n in field else "-" for n in names]
        ratios = speedups(field)
        ratio = ratios and f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
        lines.append([row.name, str(row.frames), *times, *[ratio or "-"] * compared])
    return _aligned(lines)


def _means(table: Table) -> str:
    """A mean is given only if every row has its ratio, so that it cannot hide a failure."""
    peers = [name for name in _contenders(table) if name != OURS]
    if not any(speedups(field) for field in table.values()) or next(iter(table)).table == "paper":
        return ""
    lines = [["speed-up, geometric mean", "rows", *peers, "fastest peer"]]
    groups = {
        "one frame": [field for row, field in table.items() if row.frames == 1],
        "batches": [field for row, field in table.items() if row.frames > 1],
    }
    for label, fields in groups.items():
        if fields:
            columns = ([speedups(field, peer) for field in fields] for peer in (*peers, None))
            means = [
                f"{statistics.geometric_mean(map(statistics.median, ratios)):.2f}x"
                if all(ratios)
                else "-"
                for ratios in columns
            ]
            lines.append([label, str(len(fields)), *means])
    return _aligned(lines)


def _three_ways(table: Table) -> str:
    def ratios(pgd: dict[str, Laps], npgd: dict[str, Laps]) -> Iterator[str]:
        for slow, fast in (("torch-eager", "torch-eager"), (OURS, OURS), ("torch-eager", OURS)):
            if slow in pgd and fast in npgd:
                yield f"{statistics.median(pgd[slow]) / statistics.median(npgd[fast]):.0f}x"
            else:
                yield "-"

    fields = {row.name: field for row, field in table.items()}
    names = [name.removesuffix("/PGD") for name in fields if name.endswith("/PGD")]
    lines = [
        [name, *ratios(fields[f"{name}/PGD"], fields.get(f"{name}/NPGD", {}))] for name in names
    ]
    heading = ["NPGD's speed-up over PGD", "both eager", "both native", "native NPGD, eager PGD"]
    return _aligned([heading, *lines]) if lines else ""


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _aligned(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        f"| {' | '.join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])} |"
        for first, *rest in (lines[0], rule, *lines[1:])
    )
