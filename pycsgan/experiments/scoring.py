"""Decoding test images on the engine and scoring them. Each result is kept, so a run can resume."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pycsgan import metrics, npgd, pgd
from pycsgan.experiments.kept import digest_of, kept_arrays, slug
from pycsgan.experiments.study import INNER_LR, ITERATIONS, STEP, Curve, LatentDescent, Solver
from pycsgan.experiments.workshop import Workshop, gaussian_matrix
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import Status
from pycsgan.runtime.result import Result
from pycsgan.training.linear import fit_linear

SHOWN_IMAGES = 10
BORA_MSE = {25: 0.0230, 50: 0.0114, 100: 0.0089}
"""Per-pixel error by m, from Fig. 1a of Bora, Jalal, Price and Dimakis (2017)."""

# A PGD decoder starts every frame from one latent, and an unlucky one raises an unconditional
# model's error by half. So each small batch gets a start of its own.
_BATCH = 8
_BASELINE_IMAGES = 10_000
_IMAGES_PER_MATRIX = 100  # Bora et al. draw a new matrix for each batch.


@dataclass(frozen=True)
class Scores:
    """One curve at one SNR. The first four arrays have an entry for each test image."""

    error: np.ndarray
    """‖x − x*‖², the paper's "MSE" (eq. 18)."""
    residual: np.ndarray
    ssim: np.ndarray
    flagged: np.ndarray
    """Whether the decoder reported divergence. Such images are scored like the rest."""
    error_by_iteration: np.ndarray
    """The mean of `error` at the start and after each iteration."""
    cpu_seconds: np.ndarray
    """Process CPU time for each image, in batches of eight."""
    shown: np.ndarray


Results = Mapping[Curve, Mapping[float, Scores]]


def score_curve(workshop: Workshop, curve: Curve) -> dict[float, Scores]:
    """Return the curve's scores by SNR. All curves at one ratio see the same noisy readings."""
    study, matrix = workshop.study, workshop.matrix(curve.percent)
    networks = [workshop.generator(curve.model, curve.percent)]
    if curve.solver != Solver.PGD:
        networks.append(workshop.inverse(curve))
    truth = workshop.test_images(study.test_images)
    decoder = cache(partial(_compile, workshop, curve, networks))

    def measure(snr_db: float) -> dict[str, Any]:
        clean = truth.reshape(len(truth), -1) @ matrix.T
        y = metrics.add_noise(clean, snr_db, seed=workshop.plan.seed)
        batches = np.split(y, range(_BATCH, len(y), _BATCH))
        decoders = [decoder(i if curve.solver == Solver.PGD else 0) for i in range(len(batches))]
        started = time.process_time()
        parts = [d.decode(batch, history=True) for d, batch in zip(decoders, batches, strict=True)]
        seconds = time.process_time() - started
        result = Result(
            *(np.concatenate(field) for field in zip(*map(astuple, parts), strict=True))
        )
        low, high = study.pixels
        # SSIM's luminance term needs black to be zero.
        truth_unit, image_unit = ((x - low) / (high - low) for x in (truth, result.image))
        iterates = result.history.swapaxes(0, 1)
        scores = Scores(
            error=metrics.squared_error(truth, result.image),
            residual=metrics.residual(matrix, result.image, y),
            ssim=metrics.ssim(truth_unit, image_unit, peak=1),
            flagged=result.status == Status.DIVERGED,
            error_by_iteration=np.array([metrics.squared_error(truth, x).mean() for x in iterates]),
            cpu_seconds=np.array(seconds / len(truth)),
            shown=result.image[:SHOWN_IMAGES],
        )
        return vars(scores)

    key = digest_of(
        networks, [matrix, truth], (curve.solver, study.inner, workshop.plan.seed, _BATCH)
    )
    stem = workshop.folder / "scores" / slug(f"{curve.label} at {curve.percent}")
    return {
        snr_db: Scores(
            **kept_arrays(Path(f"{stem}_{snr_db:g}dB.npz"), key, partial(measure, snr_db))
        )
        for snr_db in study.snrs_db
    }


def score_latent_descent(workshop: Workshop, setup: LatentDescent, m: int) -> np.ndarray:
    """Return the per-pixel error of each of the first test images, from `m` measurements."""
    generator, seed = workshop.generator(setup.model, 0), workshop.plan.seed
    truth = workshop.task.floats(workshop.data.test[: setup.images]).numpy()

    def measure() -> dict[str, Any]:
        errors = []
        for start in range(0, len(truth), _IMAGES_PER_MATRIX):
            images = truth[start : start + _IMAGES_PER_MATRIX]
            decoder = pgd.compile_latent(
                generator,
                gaussian_matrix(m, images[0].size, seed, start + 1),
                workshop.task.shape,
                latent=setup.model.prior.latent,
                iterations=setup.steps,
                lr=setup.lr,
                restarts=setup.restarts,
                penalty=setup.penalty,
                seed=seed,
                **workshop.placement,
            )
            noise = np.random.default_rng((seed, start)).standard_normal((len(images), m))
            y = decoder.measure(images) + noise * setup.noise_norm / m**0.5
            errors.append(metrics.mse(images, decoder.decode(y).image))
        return {"mse": np.concatenate(errors)}

    path = workshop.folder / "scores" / f"latent-descent-{m}.npz"
    return kept_arrays(path, digest_of([generator], [truth], (setup, seed)), measure)["mse"]


def score_baselines(workshop: Workshop) -> dict[str, float]:
    """Return the error of the mean image, and of the noiseless linear estimate at each ratio."""
    count = workshop.study.test_images
    truth = workshop.test_images(count).reshape(count, -1)
    examples = workshop.task.examples(_BASELINE_IMAGES)
    held_out = len(examples) // 10 + 1
    estimates = {"Mean training image": np.tile(examples.mean(0).flatten().numpy(), (count, 1))}
    for percent in sorted({curve.percent for curve in workshop.study.curves}):
        matrix = torch.tensor(workshop.matrix(percent), dtype=torch.float64)
        linear = fit_linear(examples[held_out:], examples[:held_out], matrix, snr_db=100)
        gain, offset = (part.numpy() for part in linear.start)
        estimates[f"Linear estimate, {percent}%"] = truth @ matrix.numpy().T @ gain.T + offset
    return {name: float(metrics.squared_error(truth, x).mean()) for name, x in estimates.items()}


def _compile(
    workshop: Workshop, curve: Curve, networks: Sequence[nn.Module], batch: int
) -> Decoder:
    problem = workshop.matrix(curve.percent), workshop.task.shape
    outer: dict[str, Any] = {"step": STEP, **workshop.placement}
    inner: dict[str, Any] = {"inner": workshop.study.inner, "lr": INNER_LR, **outer}
    if curve.solver == Solver.PGD:
        latent, seed = curve.model.prior.latent, workshop.plan.seed + batch
        return pgd.compile(
            networks[0], *problem, latent=latent, iterations=ITERATIONS, seed=seed, **inner
        )
    generator, inverse = networks
    if curve.solver == Solver.HYBRID:
        return pgd.compile_hybrid(
            generator, inverse, *problem, iterations=5, refinements=3, **inner
        )
    return npgd.compile(generator, inverse, *problem, iterations=ITERATIONS, **outer)
