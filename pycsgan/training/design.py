"""Learns sensing patterns from example images, for a device that shows each value from -1 to 1.

The patterns minimise the linear estimate's error under noise. They start as mixtures of the images'
principal components, which are the best patterns when there is no noise and any value can be shown.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycsgan.training.isolation import borrowed_torch, reseed
from pycsgan.training.noise import SnrDb

PATTERNS = ("real", "signs", "binary")
MOST_PATTERNS, MOST_ENTRIES = 2**12, 2**25

_DESIGN_SNR_DB = 20.0  # Of random ±1 patterns. Learned ones gather far more signal.
_MOST_VALUES = 2**25  # Of the images that the covariance comes from.
_SHIFTED_SHARE = 0.3
# As many steps as this many multiply-adds pay for, within these limits.
_WORK, _FEWEST_STEPS, _MOST_STEPS = 5e11, 40, 400
_LEARNING_RATE = 0.1


def design_patterns(
    images: Tensor, count: Any, kind: str, snr_db: SnrDb = None, seed: int = 0
) -> np.ndarray:
    """A float64 (count, n) matrix with entries in [-1, 1], of ±1 ("signs"), or of 0 and 1."""
    pixels = images[0].numel()
    most = min(pixels, MOST_PATTERNS, MOST_ENTRIES // pixels)
    if isinstance(count, bool) or not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise ValueError(
            f"for images of {pixels:,} values, fit learns 1 to {most:,} patterns; got {count}"
        )
    count = int(count)
    if kind not in PATTERNS:
        raise ValueError(f"patterns must be one of {', '.join(PATTERNS)}; got {kind!r}")
    noise = 10 ** (-(_DESIGN_SNR_DB if snr_db is None or snr_db == "high" else snr_db) / 10)
    # One thread, so that a resumed run finds the same patterns whatever it is given.
    with borrowed_torch(torch.device("cpu"), 1):
        reseed(torch.device("cpu"), seed)
        signed = _optimise(_Covariance(images, 2 * count + 64), count, kind, noise)
    if kind != "real":
        signed = torch.where(signed < 0, -1.0, 1.0)
    return _shown(signed, kind).double().numpy()


class _Covariance:
    """The images' covariance over its trace, as `factor.T @ factor + diag(rest)`."""

    def __init__(self, images: Tensor, rank: int) -> None:
        pixels = images[0].numel()
        rank = min(rank, pixels)
        sample = images[: max(_MOST_VALUES // pixels, 2 * rank)]
        centred = sample - sample.mean(0)
        if not (sample != sample[0]).any():
            raise ValueError("the training images are all the same; there is nothing to learn")
        centred /= centred.abs().max()
        # Few images span too few directions, and shifted copies of them stand in for others.
        copies = math.ceil(2 * rank / len(centred)) - 1
        axes = tuple(range(1, centred.ndim))
        shifts = ([int(torch.randint(s, ())) for s in centred.shape[1:]] for _ in range(copies))
        shifted = [centred.roll(shift, axes) * (_SHIFTED_SHARE / copies) ** 0.5 for shift in shifts]
        rows = torch.cat([centred, *shifted]).flatten(1)
        self.variances = rows.square().sum(0)
        total = self.variances.double().sum().item()
        _, values, directions = torch.svd_lowrank(rows, rank, niter=2)
        self.variances /= total
        self.directions, self.powers = directions.T, values.square() / total
        self.factor = self.directions * self.powers.sqrt()[:, None]
        self.rest = (self.variances - self.factor.square().sum(0)).clamp(min=0)

    def explained(self, matrix: Tensor, noise: Tensor) -> Tensor:
        """The share of the variance that the linear estimate recovers, given each row's noise."""
        seen = (matrix @ self.factor.T).double()
        covariance = seen @ seen.T + (matrix * self.rest) @ matrix.T + noise.diag()
        return (torch.linalg.solve(covariance, seen) * seen * self.powers).sum()


def _optimise(covariance: _Covariance, count: int, kind: str, noise: float) -> Tensor:
    """Patterns in [-1, 1]. Unless they are to stay real, they end at or near the two ends."""
    rank, pixels = covariance.factor.shape
    mixing = torch.linalg.qr(torch.randn(count, count))[0]
    start = mixing @ covariance.directions[:count]
    signed = (start * (0.5 * pixels**0.5)).clamp(-1, 1).requires_grad_()
    steps = int(np.clip(_WORK / (count * pixels * (rank + count)), _FEWEST_STEPS, _MOST_STEPS))
    adam = torch.optim.Adam([signed], _LEARNING_RATE, (0.9, 0.9), eps=1e-20)
    for step in range(steps):
        progress = step / steps
        adam.param_groups[0]["lr"] = _LEARNING_RATE * (1 - progress**2)
        # Rounding a value v to ±1 at random adds variance 1 - v². Counting more and more of that
        # as noise drives the values to the ends, in the directions that cost least.
        rounding = (1 - signed.square()) @ covariance.variances * (0.25 if kind == "binary" else 1)
        share = 0.0 if kind == "real" else 2 * progress**2
        loss = -covariance.explained(_shown(signed, kind), noise + share * rounding)
        adam.zero_grad()
        loss.backward()
        adam.step()
        with torch.no_grad():
            signed.clamp_(-1, 1)
    return signed.detach()


def _shown(signed: Tensor, kind: str) -> Tensor:
    return (signed + 1) / 2 if kind == "binary" else signed
