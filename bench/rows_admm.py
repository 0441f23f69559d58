"""ADMM against other runtimes, on one network, one operator and one count of passes."""

import functools
from collections.abc import Iterator

import lineup
import peers
import torch
from admm_problem import Pass, Problem, Start
from race import OURS, Race, Row, Setup, Work, checked_frames

_PASSES = 20
_BATCHES = {
    Problem((3, 64, 64), "gaussian", _PASSES): (1, 8),
    Problem((3, 64, 64), "pixel_mask", _PASSES): (1, 8),
    Problem((1, 32, 32), "gaussian", _PASSES): (1, 64),
}


def rows(setup: Setup) -> Iterator[Row]:
    if setup.precision == "fp32":
        for problem, sizes in _BATCHES.items():
            for frames in sizes:
                race = functools.partial(_race, setup, problem, frames)
                yield Row("admm", problem.name, frames, race)


def ours(setup: Setup, problem: Problem, frames: int) -> peers.Run:
    decode, y = problem.decoder(**vars(setup)).decode, problem.readings(frames)
    y = y if setup.device == "cpu" else torch.tensor(y, device=setup.device)
    return lambda: decode(y).image


def exact(problem: Problem, frames: int) -> peers.Run:
    return lambda: problem.exact(problem.readings(frames)[checked_frames(frames)])


def _race(setup: Setup, problem: Problem, frames: int) -> Race:
    y = functools.cache(lambda: torch.tensor(problem.readings(frames), device=setup.device))
    state = functools.cache(lambda: Start(problem).to(setup.device)(y()))
    starts = lineup.all_peers(setup, lambda: Start(problem), y, compiles=False)
    passes = lineup.all_peers(setup, lambda: Pass(problem), state)

    def solver(name: str) -> peers.Run:
        start, one_pass = starts.get(name, starts["torch-eager:nchw"])(), passes[name]()
        # A copy by NumPy wakes none of torch's threads, which would spin beside the peer's.
        current = state().numpy() if setup.device == "cpu" else state()

        def solve() -> object:
            current[:] = start()
            for _ in range(problem.passes):
                current[:] = one_pass()
            return current[:, : problem.pixels]

        return solve

    def work() -> Work:
        start, one_pass = Start(problem), Pass(problem)
        first = Work.of(lambda: start(torch.tensor(problem.readings(1))))
        each = Work.of(lambda: one_pass(state()[:1].cpu().clone()))
        return Work(first.multiply_adds + problem.passes * each.multiply_adds)

    field = {OURS: functools.partial(ours, setup, problem, frames)}
    field |= {name: functools.partial(solver, name) for name in passes}
    return Race(lineup.contenders(field), exact(problem, frames), setup.tolerance, work)
