"""Chart error against one frame's latency, for MNIST digits from 39 Gaussian readings each.

    python bench/frontier.py MNIST_FOLDER WORK_FOLDER -o docs/frontier.svg

It needs deepinv beside the `bench` extra. The work folder keeps the networks and the decoded
digits, so a second run only times and draws. It may be the `mnist` folder of `pycsgan reproduce
npgd`, whose mcDCGAN is then reused.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import peers
import torch
from frontier_chart import Point, chart, table
from frontier_methods import Method, methods
from race import check_agreement

from pycsgan import metrics
from pycsgan.experiments.datasets import read_mnist
from pycsgan.experiments.kept import digest_of, kept_arrays, slug
from pycsgan.experiments.presets import quick_mnist
from pycsgan.experiments.workshop import Workshop

DIGITS = 200  # PGD takes about a CPU second for each, over its two runtimes.
_LAPS, _TURN_SECONDS = 5, 0.1
_ENOUGH_SECONDS = 3.0  # A call as long as this is an average in itself, and is timed once.
_TOLERANCE = 1e-4


def decoded(method: Method, runtime: str, digits: np.ndarray, folder: Path) -> np.ndarray:
    """What this runtime makes of all the digits, in one batch."""

    def decode() -> dict[str, np.ndarray]:
        print(f"Scoring: {method.name}, {runtime}", flush=True)
        run = method.runtimes[runtime][0](_readings(method, digits))
        return {"images": np.asarray(run()).reshape(digits.shape)}

    path = folder / "scores" / f"frontier-{slug(f'{method.name} {runtime}')}.npz"
    key = digest_of([], [method.matrix, digits], method.weights)
    return kept_arrays(path, key, decode)["images"]


def fastest(method: Method, runtime: str, digit: np.ndarray, scored: np.ndarray) -> peers.Run:
    """The runtime's best setting for one digit. Each must give the image that was scored."""
    runs = [prepare(_readings(method, digit)) for prepare in method.runtimes[runtime]]
    if not method.descends:
        for run in runs:
            check_agreement(np.asarray(run()), scored, _TOLERANCE)
    return min(runs, key=_turn)


def latencies(runs: Sequence[tuple[Method, peers.Run]]) -> list[float]:
    """Seconds a call. The runs take turns, in reverse order on every other lap."""
    turns: list[list[float]] = [[] for _ in runs]
    for lap in range(_LAPS):
        for (method, run), seconds in list(zip(runs, turns, strict=True))[:: (-1) ** lap]:
            if max(seconds, default=0) < _ENOUGH_SECONDS:
                with torch.inference_mode(not method.descends):
                    seconds.append(_turn(run))
    return [statistics.median(seconds) for seconds in turns]


def _turn(run: peers.Run) -> float:
    """The median time of as many calls as fit in a turn, or of one."""
    clock = [time.perf_counter()]
    while clock[-1] - clock[0] < _TURN_SECONDS:
        run()
        clock.append(time.perf_counter())
    return float(np.median(np.diff(clock)))


def _readings(method: Method, digits: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(digits.reshape(len(digits), -1) @ method.matrix.T)


def measure(workshop: Workshop) -> list[Point]:
    digits = workshop.test_images(DIGITS)
    scores, runs = [], []
    for method in methods(workshop):
        for runtime in method.runtimes:
            with torch.inference_mode(not method.descends):
                images = decoded(method, runtime, digits, workshop.folder)
                runs.append((method, fastest(method, runtime, digits[:1], images[:1])))
            errors = metrics.mse(digits, images)
            scores.append((method.name, runtime, errors.mean(), errors.std(ddof=1) / DIGITS**0.5))
    return [Point(*score, seconds) for score, seconds in zip(scores, latencies(runs), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mnist", type=Path, help="the folder or zip with MNIST's IDX files")
    parser.add_argument("work", type=Path, help="the folder for networks and decoded digits")
    parser.add_argument("-o", "--output", type=Path, help="default: frontier.svg, in that folder")
    arguments = parser.parse_args()
    output = arguments.output or arguments.work / "frontier.svg"
    try:
        data = read_mnist(arguments.mnist)
        for folder in (arguments.work, output.parent):
            folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    torch.set_num_threads(1)
    points = measure(Workshop(quick_mnist(), data, arguments.work, threads=1))
    print(table(points))
    title = f"MNIST from 39 Gaussian readings, without noise ({DIGITS} test digits)"
    chart(points, title).savefig(output, dpi=120)


if __name__ == "__main__":
    main()
