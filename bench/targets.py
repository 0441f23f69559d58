"""The project's speed targets, each with the figure that a run gives for it."""

import statistics
from collections.abc import Iterator

import layout
from layout import mib, percent, times, us
from race import OURS
from results import DECODING, Record, Results

MEAN_SPEEDUP, LEAST_SPEEDUP, NEAR_PEAK, LARGE_BATCH = 2.0, 1.5, 2 / 3, 64
TWO_THREADS, OVERHEAD_SECONDS, ERROR = 1.8, 5e-6, 1e-4
# Flat, to within what timing and the kernel's count of resident pages can resolve.
FLAT, FLAT_BYTES = 1.1, 2**19

_FLOAT64_TABLES = (
    *("npgd", "operators", "admm", "unseen", "step"),
    *("interfaces", "overhead", "command", "load", "compile", "threads", "growth"),
)

_BY_EXCEPTION = "met by exception"
_VERDICTS = {True: "met", False: "**missed**", None: "not shown", _BY_EXCEPTION: _BY_EXCEPTION}

Line = tuple[str, str, bool | str | None]
"""A target, its figure, and whether it is met: None if the run cannot tell."""


def summary(results: Results, judged: bool) -> str:
    """The targets are for float32 on a CPU. Any other run is not `judged`, and has figures only."""
    lines = [*_speed(results, "Decoding rows", DECODING)]
    lines += _speed(results, "Unseen shapes", ("unseen",))
    lines += _speed(results, "The fused step alone", ("step",))
    lines += [*_threads(results), *_overhead(results), *_growth(results), *_accuracy(results)]
    cells = [[target, figure, _VERDICTS[met] if judged else "-"] for target, figure, met in lines]
    return layout.table(["Target", "Figure", "Verdict"], cells, words=3)


def slow_rows(results: Results) -> str:
    """Every row under the least speed-up, the slowest first."""
    slow = _slow(results.run(*DECODING, "unseen", "step"))
    lines = [
        [
            record.label,
            str(record.fastest_peer()),
            times(record.speedup()),
            percent(record.share(record.fastest_peer(), results.peak)),
            "yes" if _is_excepted(record, results.peak) else "no",
        ]
        for record in slow
    ]
    heading = [f"Under {LEAST_SPEEDUP}x", "fastest peer", "speed-up", "peer's peak", "excepted"]
    return layout.table(heading, lines, words=2)


def _slow(records: list[Record]) -> list[Record]:
    slow = [record for record in records if (record.speedup() or LEAST_SPEEDUP) < LEAST_SPEEDUP]
    return sorted(slow, key=Record.speedup)


def _is_excepted(record: Record, peak: float | None) -> bool:
    """Only plain products, in a large batch, with the peer near the peak and us no slower."""
    if (record.share(record.fastest_peer(), peak) or 0) <= NEAR_PEAK:
        return False
    return record.work.irreducible and record.row.frames >= LARGE_BATCH and record.speedup() >= 1


def _verdict(met: bool, results: Results, tables: tuple[str, ...], shown: int) -> bool | None:
    """A row or a contender that is missing might have been what missed the target."""
    planned = results.planned(*tables)
    whole = shown == len(planned) and not any(r.failures or r.deselected for r in planned)
    return met and (whole or None)


def _speed(results: Results, title: str, tables: tuple[str, ...]) -> Iterator[Line]:
    if not (records := [record for record in results.run(*tables) if record.speedup()]):
        return
    count = f"{len(records)} of {len(results.planned(*tables))} rows"
    mean = statistics.geometric_mean(map(Record.speedup, records))
    met = _verdict(True, results, tables, len(records)) and mean >= MEAN_SPEEDUP
    yield f"{title}: geometric mean of {MEAN_SPEEDUP:g}x", f"{times(mean)} over {count}", met

    lowest, slow = min(records, key=Record.speedup), _slow(records)
    excepted = sum(_is_excepted(record, results.peak) for record in slow)
    met = _verdict(len(slow) == excepted, results, tables, len(records))
    yield (
        f"{title}: none under {LEAST_SPEEDUP}x",
        f"{len(slow)} under, of which {excepted} excepted; "
        f"lowest {times(lowest.speedup())} ({lowest.label})",
        _BY_EXCEPTION if met and slow else met,
    )


def _threads(results: Results) -> Iterator[Line]:
    records = [r for r in results.run("threads") if r.ratio("one", "two")]
    limits = [limit for r in records if (limit := r.ratio("loop-one", "loop-two"))]
    if limits:
        gains, limit = [r.ratio("one", "two") for r in records], statistics.median(limits)
        yield (
            f"Two threads: {TWO_THREADS}x, or the machine's limit",
            f"{times(min(gains))} to {times(max(gains))}; the machine's limit is {times(limit)}",
            _verdict(min(gains) >= min(TWO_THREADS, limit), results, ("threads",), len(records)),
        )


def _overhead(results: Results) -> Iterator[Line]:
    calls = {"decoder(y, out=)": f"{OURS}-out", "decoder.decode(y, out=)": f"{OURS}-decode-out"}
    for record in results.run("overhead"):
        for call, name in calls.items():
            if (seconds := record.overhead(name)) is not None:
                target = f"Python's overhead in `{call}`: under {1e6 * OVERHEAD_SECONDS:g} µs"
                yield target, f"{us(seconds)} µs", seconds < OVERHEAD_SECONDS


def _growth(results: Results) -> Iterator[Line]:
    if not (records := [r for r in results.run("growth") if r.ratio("grown", "batch")]):
        return
    ratios = [record.ratio("grown", "batch") for record in records]
    yield (
        f"Ten times the batch: time a frame within {FLAT}x",
        f"{times(min(ratios))} to {times(max(ratios))}",
        _verdict(max(ratios) <= FLAT, results, ("growth",), len(records)),
    )
    sizes = [(record.memory["batch"], record.memory["grown"]) for record in records]
    before, after = max(sizes, key=lambda pair: pair[1] - pair[0])
    yield (
        f"Ten times the batch: working memory within {mib(FLAT_BYTES)} MiB",
        f"at worst from {mib(before)} to {mib(after)} MiB",
        _verdict(after - before <= FLAT_BYTES, results, ("growth",), len(records)),
    )


def _accuracy(results: Results) -> Iterator[Line]:
    """A result that is too far off is a failure, and leaves no error in its record."""

    def is_ours(record: Record, name: str) -> bool:
        return name.startswith(OURS) or record.row.table in ("threads", "growth")

    records = results.run(*_FLOAT64_TABLES)
    errors = [(e, r.label) for r in records for name, e in r.errors.items() if is_ours(r, name)]
    failed = sum(is_ours(record, name) for record in records for name in record.failures)
    if errors:
        worst, label = max(errors)
        figure = f"{worst:.1e} at worst ({label})" + f"; {failed} of ours failed" * bool(failed)
        whole = len(records) == len(results.planned(*_FLOAT64_TABLES))
        met = worst <= ERROR and not failed and (whole or None)
        yield f"Within {ERROR:.0e} of float64", figure, met
