"""One lap of one contender. `conftest.py` has the contenders of a row take turns, lap by lap."""

import time

import pytest
import torch

_LAP_SECONDS = 0.08
_MOST_CALLS = 500
# Long enough for the last contender's spinning threads to go to sleep.
_SETTLING_SECONDS = 0.1


@pytest.mark.benchmark(disable_gc=True)
def test_speed(benchmark, setup, heat, runs, results):
    run = runs[heat.contender]
    if isinstance(run, Exception):
        if not results.add_failure(heat.row, heat.contender, run):
            pytest.skip("it failed on an earlier lap")
        raise run

    def run_and_wait():
        run()
        torch.cuda.synchronize()

    timed = run if setup.device == "cpu" else run_and_wait
    repeats = heat.race.contenders[heat.contender].repeats
    earlier = results.laps(heat.row, heat.contender)
    if setup.threads > 1:
        time.sleep(_SETTLING_SECONDS)
    with torch.inference_mode(not heat.race.autograd):
        seconds = min(earlier) * repeats if earlier else _time(timed)
        # A long call needs no warming: it refills the caches in a small part of its time.
        rounds = min(_MOST_CALLS, int(_LAP_SECONDS / seconds))
        benchmark.pedantic(timed, rounds=max(rounds, 1), warmup_rounds=min(rounds, 2))
    benchmark.extra_info["repeats"] = repeats
    if benchmark.enabled:
        results.add_lap(heat.row, heat.contender, benchmark.stats["median"] / repeats)


def _time(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
