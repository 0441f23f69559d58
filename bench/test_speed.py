"""One lap of one contender. `conftest.py` has the contenders of a row take turns, lap by lap."""

import time
import timeit

import pytest
import torch
from race import OURS
from results import Record

_LAP_SECONDS = 0.08
_MOST_CALLS = 500
# Long enough for the last contender's spinning threads to go to sleep.
_SETTLING_SECONDS = 0.1
# A first call is slower than the rest, but one that takes this long is not short afterwards.
_LONG_FIRST_SECONDS = 0.3
# A peer with long calls gets no more laps once another is this many times as fast.
_OUTPACED = 1.4


@pytest.mark.benchmark(disable_gc=True)
def test_speed(benchmark, setup, heat, entry, record):
    if isinstance(entry, Exception):
        if heat.contender in record.failures:
            pytest.skip("it failed on an earlier lap")
        record.failures[heat.contender] = f"{type(entry).__name__}: {entry}".splitlines()[0]
        raise entry
    if _is_outpaced(record, heat.contender):
        pytest.skip("another peer is far faster")

    def run_and_wait():
        entry.run()
        torch.cuda.synchronize()

    timed = entry.run if setup.device == "cpu" else run_and_wait
    repeats = heat.race.contenders[heat.contender].repeats
    if setup.threads > 1:
        time.sleep(_SETTLING_SECONDS)
    with torch.inference_mode(not heat.race.autograd):
        if earlier := record.laps.get(heat.contender):
            seconds = min(earlier) * repeats
        elif (seconds := entry.first_seconds) < _LONG_FIRST_SECONDS:
            seconds = timeit.timeit(timed, number=1)
        # A long call needs no warming: it refills the caches in a small part of its time.
        rounds = min(_MOST_CALLS, int(_LAP_SECONDS / seconds))
        benchmark.pedantic(timed, rounds=max(rounds, 1), warmup_rounds=min(rounds // 2, 2))
    benchmark.extra_info["repeats"] = repeats
    if benchmark.enabled:
        record.laps.setdefault(heat.contender, []).append(benchmark.stats["median"] / repeats)


def _is_outpaced(record: Record, contender: str) -> bool:
    if OURS not in record.laps or contender == OURS or contender not in record.laps:
        return False
    fastest = record.seconds(record.fastest_peer())
    return min(record.laps[contender]) > max(_LAP_SECONDS, _OUTPACED * fastest)
