"""A decoder against the classical estimates, on simulated readings of known images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycsgan import metrics
from pycsgan.evaluation.baselines import Baselines
from pycsgan.operators.grid import Grid, whole
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.progress import progress_bar
from pycsgan.runtime.sensor import as_images
from pycsgan.runtime.shapes import frames_of_images

DECODER = "decoder"
SNRS_DB = (30.0, 20.0, 10.0, 0.0)
MAX_SCORED_VALUES = 1 << 26

_USUAL_COUNT, _USUAL_VALUES, _FEWEST = 200, 1 << 18, 4
_WORST = 8


@dataclass(frozen=True)
class Score:
    """Means over images."""

    mse: float
    psnr: float
    ssim: float | None
    """None for images of under 11 pixels a side."""


@dataclass(frozen=True)
class Quality:
    count: int
    """How many images were scored, evenly spaced through those that were given."""
    peak: float
    scores: dict[str, Score]
    """By method, with no noise but the detector's own."""
    flagged: float
    """The share of those frames that the decoder flagged."""
    sweep: dict[float, dict[str, Score]]
    """By SNR in dB and then by method, with white noise in place of the detector's."""
    sweep_flagged: dict[float, float]
    worst: list[int]
    """Where the images that the decoder does worst on lie among those given, the worst first."""
    worst_psnr: list[float]
    worst_images: dict[str, np.ndarray]
    """Those images as "truth", and as each method has them."""


def compare(
    decoder: Decoder,
    images: Any,
    *,
    peak: float | None = None,
    count: int | None = None,
    snrs_db: Sequence[float] = SNRS_DB,
    seed: int = 0,
    progress: bool = False,
) -> Quality:
    """Score the decoder, its linear estimate, ℓ1-wavelet and the pseudo-inverse on the same frames.

    The wavelet prior's weight is tuned at each noise level on eight of the very images that are
    scored, which favours it. Only a decoder from `fit`'s default method has a linear estimate.

    Args:
        images: (N, *shape) images that the decoder was not trained on.
        peak: For PSNR and SSIM. The default is 1 for integer images, and otherwise their range.
        count: How many images to score. The default is up to 200, and fewer if they are large.
        snrs_db: The levels of the noise sweep, below the power of each calibrated frame.
    """
    given = as_real_array(images, "images")
    frames_of_images(given.shape, decoder.shape)
    given, pixels = given.reshape(-1, *decoder.shape), math.prod(decoder.shape)
    if count is None:
        count = min(_USUAL_COUNT, max(_FEWEST, _USUAL_VALUES // pixels))
    count = min(whole("count", count), len(given))
    if not 0 < count * pixels <= max(MAX_SCORED_VALUES, _FEWEST * pixels):
        raise ValueError(
            f"from 1 to {MAX_SCORED_VALUES // pixels:,} images are scored; got {count}"
        )
    chosen = np.arange(count) * len(given) // count
    truth = as_images(given[chosen])
    if not (np.isfinite(truth).all() and truth.any()):
        raise ValueError("images must be finite, and not all zero")
    if peak is None:
        peak = float(max(truth.max(), 0) - min(truth.min(), 0)) if given.dtype.kind == "f" else 1.0
    metrics.psnr(given[:1], given[:1], peak=peak)  # Refuses a wrong peak before the long work.

    random, plain = np.random.default_rng(seed), decoder.with_detector(None)
    baselines = Baselines(plain, truth, peak)
    with progress_bar(progress, 1 + len(snrs_db), "eval", "level") as advance:
        noisy = decoder.detector is not None and decoder.detector.states_noise
        raw = decoder.measure(truth, seed=random if noisy else None)
        result = decoder.decode(raw)
        estimates = {DECODER: result.image, **baselines(decoder.calibrate(raw))}
        advance(1)
        sweep, sweep_flagged, clean = {}, {}, decoder.calibrate(decoder.measure(truth))
        for snr in sorted(snrs_db, reverse=True):
            y = metrics.add_noise(clean, snr, seed=random)
            swept = plain.decode(y)
            sweep[snr] = scores(truth, {DECODER: swept.image, **baselines(y)}, peak)
            sweep_flagged[snr] = float(np.mean(~swept.ok))
            advance(1)

    psnr = metrics.psnr(truth, result.image, peak=peak)
    worst = np.argsort(np.nan_to_num(psnr, nan=-np.inf), kind="stable")[:_WORST]
    return Quality(
        count=count,
        peak=peak,
        scores=scores(truth, estimates, peak),
        flagged=float(np.mean(~result.ok)),
        sweep=sweep,
        sweep_flagged=sweep_flagged,
        worst=chosen[worst].tolist(),
        worst_psnr=psnr[worst].tolist(),
        worst_images={name: x[worst] for name, x in {"truth": truth, **estimates}.items()},
    )


def scores(truth: np.ndarray, estimates: dict[str, np.ndarray], peak: float) -> dict[str, Score]:
    """Each method's mean scores."""
    grid = Grid.of(truth.shape[1:])
    sides = (grid.width,) if grid.height == 1 else (grid.height, grid.width)

    def ssim(estimate: np.ndarray) -> float | None:
        if min(sides) < metrics.SSIM_WINDOW:
            return None
        planes = (np.moveaxis(x.reshape(-1, *grid.axes), 4, 1) for x in (truth, estimate))
        return float(metrics.ssim(*(x.reshape(-1, *sides) for x in planes), peak=peak).mean())

    return {
        name: Score(
            float(metrics.mse(truth, estimate).mean()),
            float(metrics.psnr(truth, estimate, peak=peak).mean()),
            ssim(estimate),
        )
        for name, estimate in estimates.items()
    }
