"""The one table of cases that every back end runs, and the check against the float64 reference.

    for case in CASES:  # or TINY_CASES, where running is slow
        result = decode(case.program, case.frames(3))
        check(case, result.image, result.residual, result.status, result.history)

Programs are built on first use, from a seed that is the case's name.
"""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import conformance_instructions
import conformance_networks
import conformance_operators
import numpy as np

from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.program import Program, Status

TOLERANCE = 1e-4
DISTINCT_FRAMES = 37


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    """Takes a NumPy generator. Gives a program, or that and the frames to start batches with."""
    large: bool = False

    @functools.cached_property
    def _built(self):
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        built = self.build(random)
        program, first = (built, []) if isinstance(built, Program) else built
        frames = random.standard_normal((DISTINCT_FRAMES, program.buffers[program.readings]))
        for frame, values in zip(frames, first, strict=False):
            frame[:] = values
        return program, frames.astype(np.float32)

    @property
    def program(self):
        return self._built[0]

    def frames(self, count):
        """Float32 readings, (count, m). A longer batch starts with the frames of a shorter one."""
        return self._built[1][np.arange(count) % DISTINCT_FRAMES]

    @functools.cached_property
    def _reference(self):
        outcome = interpret(self.program, self.frames(DISTINCT_FRAMES), history=True)
        return [values.numpy() for values in vars(outcome).values()]

    def expected(self, count):
        """The images, residuals, statuses and history of `frames(count)`."""
        return [values[np.arange(count) % DISTINCT_FRAMES] for values in self._reference]


def check(case, images, residuals, statuses, history=None, tolerance=TOLERANCE):
    """Asserts that these are the results for `case.frames(len(images))`. Frames may be flat.

    Each image and snapshot must be within `tolerance` in both the Euclidean and the largest-entry
    norm. The residual is a difference, so it is judged against the size of the readings too.
    """
    count = len(images)
    assert count, f"{case.name}: no frames came back"
    true_images, true_residuals, true_statuses, true_history = case.expected(count)
    np.testing.assert_array_equal(statuses, true_statuses, err_msg=f"{case.name}: statuses")
    images = np.reshape(images, true_images.shape)
    history = None if history is None else np.reshape(history, true_history.shape)
    for frame, readings in enumerate(case.frames(count).astype(np.float64)):
        where = f"{case.name}, frame {frame} of {count}"
        results = [(f"{where}, image", images[frame], true_images[frame])]
        if history is not None:
            pairs = enumerate(zip(history[frame], true_history[frame], strict=True))
            results += [(f"{where}, snapshot {index}", *pair) for index, pair in pairs]
        if true_statuses[frame] == Status.INVALID_INPUT:
            assert np.isnan(residuals[frame]), f"{where}: the residual must be NaN"
            for label, actual, _ in results:
                assert np.isnan(actual).all(), f"{label}: must be NaN"
        elif np.isfinite(true_images[frame]).all():
            for result in results:
                _check_close(*result, tolerance)
            limit = tolerance * (true_residuals[frame] + np.linalg.norm(readings))
            assert abs(residuals[frame] - true_residuals[frame]) <= limit, (
                f"{where}: residual {residuals[frame]}, expected {true_residuals[frame]}"
            )


def _check_close(label, actual, expected, tolerance):
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    error = np.abs(actual - expected)
    worst = error.argmax()
    for order in (2, np.inf):
        distance, size = np.linalg.norm(error, order), np.linalg.norm(expected, order)
        assert distance <= tolerance * size, (
            f"{label}: off by {distance:.3g} in {size:.3g}; element {worst} of {error.size} is "
            f"{actual[worst]}, expected {expected[worst]}"
        )


_SOURCES = (conformance_instructions, conformance_networks, conformance_operators)
CASES = [Case(*row) for source in _SOURCES for row in source.cases()]
TINY_CASES = [case for case in CASES if not case.large]
