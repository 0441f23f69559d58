"""The speed-up report: the targets, then a section for each table that was run."""

import statistics
from collections.abc import Callable

import layout
import targets
from layout import mib, ms, percent, times, us
from race import OURS, Setup
from results import Record, Results

_METHOD = """Times are medians over laps. A speed-up is over the row's fastest peer: the median and
the range of the ratios on each lap."""
_PEAK = """The machine's measured peak is {:.1f} GFLOP/s on {} thread(s). A share of it counts the
modules' multiply-adds as they are written, so saving some can take it past 100%."""

Peak = float | None


def markdown(results: Results, setup: Setup, machine: str) -> str:
    parts = [machine, _METHOD]
    if results.peak:
        parts += [_PEAK.format(2e-9 * results.peak, setup.threads)]
    judged = (setup.device, setup.precision) == ("cpu", "fp32")
    if summary := targets.summary(results, judged):
        title = "Targets" if judged else f"Figures on {setup.device} in {setup.precision}"
        parts += [f"### {title}", summary, targets.slow_rows(results)]
    for name, (title, *sections) in TABLES.items():
        if records := results.run(name):
            parts += [f"### {title}", *(section(records, results.peak) for section in sections)]
    if failures := [
        f"- {record.label}, {contender}: {reason}"
        for record in results.records.values()
        for contender, reason in record.failures.items()
    ]:
        parts += ["### Failed, and so left out above", "\n".join(failures)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _contenders(records: list[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record.best()))


def _speedup(record: Record, ours: str = OURS) -> str:
    ratios = [theirs / own for theirs, own in record.pairs(record.fastest_peer(), ours)]
    return f"{times(record.speedup(ours))} ({min(ratios):.2f}-{max(ratios):.2f})" if ratios else "-"


def _times(records: list[Record], peak: Peak) -> str:
    names = _contenders(records)
    lines = [
        [
            *(record.row.name, str(record.row.frames)),
            *(ms(record.seconds(name)) for name in names),
            _speedup(record),
            *(percent(record.share(name, peak)) for name in (OURS, record.fastest_peer())),
        ]
        for record in records
    ]
    heading = ["ms a call", "batch", *names, "speed-up (range)", "our peak", "peer's peak"]
    return layout.table(heading, lines)


def _means(records: list[Record], peak: Peak) -> str:
    """A mean is given only if every row has its ratio, so that it cannot hide a failure."""

    def mean(ratios: list[float | None]) -> str:
        return times(statistics.geometric_mean(ratios) if all(ratios) else None)

    peers = [name for name in _contenders(records) if name != OURS]
    groups = {
        "one frame": [record for record in records if record.row.frames == 1],
        "batches": [record for record in records if record.row.frames > 1],
    }
    lines = [
        [
            *(label, str(len(group))),
            *(mean([record.ratio(peer, OURS) for record in group]) for peer in peers),
            mean([record.speedup() for record in group]),
        ]
        for label, group in groups.items()
        if group and peers
    ]
    return layout.table(["speed-up, geometric mean", "rows", *peers, "fastest peer"], lines)


def _three_ways(records: list[Record], peak: Peak) -> str:
    def ratio(name: str, pgd: str, npgd: str) -> str:
        slow, fast = (
            seconds.get((f"{name}/{solver}", contender))
            for solver, contender in (("PGD", pgd), ("NPGD", npgd))
        )
        return f"{slow / fast:.0f}x" if slow and fast else "-"

    seconds = {(r.row.name, name): r.seconds(name) for r in records for name in r.best()}
    ways = (("torch-eager", "torch-eager"), (OURS, OURS), ("torch-eager", OURS))
    names = dict.fromkeys(record.row.name.partition("/")[0] for record in records)
    heading = ["NPGD's speed-up over PGD", "both eager", "both native", "native NPGD, eager PGD"]
    return layout.table(heading, [[name, *(ratio(name, *way) for way in ways)] for name in names])


def _interfaces(records: list[Record], peak: Peak) -> str:
    lines = [
        [
            *(record.row.name, name.removeprefix(f"{OURS}-"), str(record.row.frames)),
            ms(record.seconds(name)),
            _speedup(record, name) if name.startswith(OURS) else "-",
            percent(record.share(name, peak)),
        ]
        for record in records
        for name in record.best()
    ]
    heading = ["network", "interface", "batch", "ms a call", "speed-up (range)", "of peak"]
    return layout.table(heading, lines, words=2)


def _overhead(records: list[Record], peak: Peak) -> str:
    lines = [
        [name.removeprefix(f"{OURS}-"), us(record.seconds(name)), us(record.overhead(name))]
        for record in records
        for name in record.best()
    ]
    return layout.table(["interface", "µs a call", "µs more than C"], lines)


def _threads(records: list[Record], peak: Peak) -> str:
    lines = [
        [
            *(r.row.name, str(r.row.frames), ms(r.seconds("one")), ms(r.seconds("two"))),
            *(times(r.ratio("one", "two")), times(r.ratio("loop-one", "loop-two"))),
        ]
        for r in records
    ]
    heading = ["ms a call", "batch", "one thread", "two", "gain", "the machine's own gain"]
    return layout.table(heading, lines)


def _growth(records: list[Record], peak: Peak) -> str:
    def frame(record: Record, name: str) -> str:
        seconds = record.seconds(name)
        return us(seconds and seconds / record.row.frames)

    lines = [
        [
            *(r.row.name, str(r.row.frames), frame(r, "batch"), frame(r, "grown")),
            times(r.ratio("grown", "batch")),
            *(mib(r.memory.get(name)) for name in ("batch", "grown")),
        ]
        for r in records
    ]
    heading = ["network", "batch", "µs a frame", "at 10x", "ratio", "working MiB", "at 10x"]
    return layout.table(heading, lines)


def _training(records: list[Record], peak: Peak) -> str:
    lines = [
        [record.row.name, str(record.row.frames), ms(seconds), f"{record.row.frames / seconds:.0f}"]
        for record in records
        if (seconds := record.seconds(OURS))
    ]
    return layout.table(["sensor", "images seen", "ms", "images a second"], lines)


TABLES: dict[str, tuple[str | Callable[[list[Record], Peak], str], ...]] = {
    "npgd": ("NPGD", _times, _means),
    "operators": ("Each operator, under one small network", _times, _means),
    "pgd": ("PGD: one projection of 100 Adam steps", _times, _means),
    "admm": ("ADMM: 20 passes", _times, _means),
    "unseen": ("NPGD on shapes drawn from a seed", _times, _means),
    "step": ("The gradient step, as a torch operator", _times),
    "paper": ("NPGD (30 steps) and PGD (30 x 100 steps)", _times, _three_ways),
    "deepinv": ("ADMM against deepinv: 50 passes", _times),
    "interfaces": ("Each interface", _interfaces),
    "overhead": ("The cost of a call, on a decoder that does next to nothing", _overhead),
    "command": ("`pycsgan decode` on a file, against a script for ONNX Runtime", _times),
    "cold": ("A new process", _times),
    "load": ("Loading, up to the first image", _times),
    "compile": ("Compiling torch modules, up to the first image", _times),
    "training": ("Training with `fit`", _training),
    "threads": ("Two threads", _threads),
    "growth": ("Ten times the batch", _growth),
}
"""Each table's title and sections."""
