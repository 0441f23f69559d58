"""Tuning on the validation images and scoring on the test images. Each result is kept."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from pycsgan import admm, metrics
from pycsgan.experiments.kept import digest_of, kept_arrays, slug
from pycsgan.experiments.onenet.networks import Networks
from pycsgan.experiments.onenet.study import Problem
from pycsgan.experiments.onenet.tuning import Setting, stops, tune
from pycsgan.operators.grid import Grid
from pycsgan.operators.wavelet import usual_depth
from pycsgan.runtime.decoder import Decoder

_SHOWN_IMAGES = 4
_TOLERANCE = 1e-4
_TUNED = "rho", "iterations", "threshold"
_PUBLISHED_WAVELET_ITERATIONS = 1000
_VALIDATION_NOISE, _TEST_NOISE = 2, 3  # Random streams under one seed.


@dataclass(frozen=True)
class Score:
    """One method on one problem."""

    psnr: np.ndarray
    """For each test image, in dB, after clipping to [0, 1]."""
    shown: np.ndarray
    cpu_seconds: np.ndarray
    """Process CPU time for each image, in a batch of all of them."""
    setting: Setting | None = None


class Scorer:
    """Scores each method. All see the same readings of a problem."""

    def __init__(self, networks: Networks) -> None:
        self.networks, self.study, self.plan = networks, networks.study, networks.plan
        self.placement: dict[str, Any] = {"device": self.plan.device, "threads": self.plan.threads}

    def start(self, problem: Problem) -> Score:
        """The least-squares image from which ADMM starts."""
        return self._score("start", problem, [], lambda: problem.operator.least_squares)

    def linear(self, problem: Problem) -> Score:
        def prepare() -> Callable[[np.ndarray], np.ndarray]:
            return partial(self.networks.linear, problem.operator, noise=problem.noise)

        return self._score("linear", problem, [], prepare)

    def special(self, problem: Problem) -> Score:
        network = self.networks.network(problem.special)
        decode = partial(self.networks.special_images, problem)
        return self._score("special", problem, [network], lambda: decode)

    def onenet(self, problem: Problem, setting: Setting | None = None) -> Score:
        """ADMM with the projector, tuned for this problem unless a `setting` is given."""
        if setting is None:
            setting = self._tuned(problem, Setting(problem.rho, self.study.most_iterations))
        return self._admm("onenet", problem, setting)

    def untuned_onenet(self, problem: Problem) -> Score:
        """What a user gets who gives `admm.compile` no settings."""
        decoder = admm.compile(self.networks.network(), problem.operator, **self.placement)
        setting = Setting(decoder.metadata["rho"], decoder.metadata["iterations"])
        return self._admm("untuned onenet", problem, setting)

    def published_wavelet(self, problem: Problem) -> Score:
        levels = usual_depth(Grid.of(problem.operator.image_shape))  # As in the authors' code.
        setting = replace(_wavelet(problem, _PUBLISHED_WAVELET_ITERATIONS), levels=levels)
        return self._admm("wavelet", problem, setting)

    def tuned_wavelet(self, problem: Problem) -> Score:
        start = _wavelet(problem, self.study.most_wavelet_iterations)
        return self._admm("tuned wavelet", problem, self._tuned(problem, start))

    def _admm(self, method: str, problem: Problem, setting: Setting) -> Score:
        def prepare() -> Callable[[np.ndarray], np.ndarray]:
            decoder = self._compile(problem, setting)
            return lambda y: decoder.decode(y).image

        return self._score(method, problem, self._projectors(setting), prepare, setting)

    def _tuned(self, problem: Problem, start: Setting) -> Setting:
        truth = self.networks.validation

        def psnr_by_stop(setting: Setting) -> dict[int, float]:
            y = problem.readings(truth, self.plan.seed, _VALIDATION_NOISE)
            iterates = self._compile(problem, setting).decode(y, history=True).history
            return {n: _psnr(truth, iterates[:, n]).mean() for n in stops(setting.iterations)}

        def search() -> dict[str, Any]:
            best = tune(start, psnr_by_stop)
            return {field: np.array(getattr(best, field)) for field in _TUNED}

        name = "wavelet setting" if start.threshold else "onenet setting"
        kept = self._kept(name, problem, self._projectors(start), start, search)
        return replace(start, **{field: kept[field].item() for field in _TUNED})

    def _compile(self, problem: Problem, setting: Setting) -> Decoder:
        weight = setting.threshold * setting.rho
        return admm.compile(
            admm.Wavelet(weight, setting.levels) if weight else self.networks.network(),
            problem.operator,
            rho=setting.rho,
            iterations=setting.iterations,
            tolerance=_TOLERANCE,
            **self.placement,
        )

    def _projectors(self, setting: Setting) -> list[nn.Module]:
        return [] if setting.threshold else [self.networks.network()]

    def _score(
        self,
        method: str,
        problem: Problem,
        modules: list[nn.Module],
        prepare: Callable[[], Callable[[np.ndarray], np.ndarray]],
        setting: Setting | None = None,
    ) -> Score:
        truth = self.networks.test

        def measure() -> dict[str, Any]:
            y, decode = problem.readings(truth, self.plan.seed, _TEST_NOISE), prepare()
            started = time.process_time()
            images = decode(y)
            seconds = np.array((time.process_time() - started) / len(truth))
            return {"psnr": _psnr(truth, images), "shown": shown(images), "cpu_seconds": seconds}

        return Score(**self._kept(method, problem, modules, setting, measure), setting=setting)

    def _kept(
        self,
        name: str,
        problem: Problem,
        modules: list[nn.Module],
        setting: Setting | None,
        compute: Callable[[], dict[str, Any]],
    ) -> dict[str, np.ndarray]:
        path = self.networks.folder / "scores" / f"{slug(f'{problem.name} {name}')}.npz"
        return kept_arrays(path, digest_of(modules, [], (self.networks.data_key, setting)), compute)


def shown(images: np.ndarray) -> np.ndarray:
    """The test images that the pictures show."""
    return images[np.arange(_SHOWN_IMAGES) * len(images) // _SHOWN_IMAGES]


def _wavelet(problem: Problem, iterations: int) -> Setting:
    return Setting(problem.wavelet_rho, iterations, problem.wavelet_weight / problem.wavelet_rho)


def _psnr(truth: np.ndarray, images: np.ndarray) -> np.ndarray:
    return metrics.psnr(truth, images.clip(0, 1), peak=1)
