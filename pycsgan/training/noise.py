"""The noise that training sees: how loud it is, and how it is spread over a frame's readings."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators.storage import Sensor
from pycsgan.runtime.readout import Readout

SnrDb = float | Literal["high"] | None
"""A signal-to-noise ratio in decibels; a high one of unknown size; or any at all."""
LEAST_SNR_DB, MOST_SNR_DB = -40, 100

Draw = Callable[..., Tensor]
"""Gives random numbers of shape (images, *its arguments)."""

_USUAL_SNR_DB = 40.0
_TOLERATED_SNR_DB = 10.0
_QUIETEST_DB = -5.0
# How far above the quietest level the noise reaches, with a high SNR and with a stated one.
_HIGH_SPAN_DB, _STATED_SPAN_DB = 45.0, 20.0


@dataclass(frozen=True)
class NoiseLevels:
    """Standard deviations of noise on the readings: most near `usual`, a few far above."""

    usual: float
    span_db: float
    loudest_ok: float | None = None
    """Where the level is unknown, the loudest at which frames are still to be trusted."""

    @classmethod
    def of(cls, snr_db: SnrDb, power: float, typical: float, y: Tensor) -> "NoiseLevels":
        """For readings like `y`, of mean square `power`, and variance `typical` in most directions.

        With 0/1 patterns, total brightness holds nearly all the power and little of the detail.
        So an unknown level is set against `typical`, and against the readings' `contrast`.
        """
        if snr_db is not None and snr_db != "high":
            return cls(power**0.5 * 10 ** (-snr_db / 20), _STATED_SPAN_DB)
        usual = typical**0.5 * 10 ** (-_USUAL_SNR_DB / 20)
        if snr_db == "high":
            return cls(usual, _HIGH_SPAN_DB)
        detail, share = max(contrast(y).mean().item(), typical), 10 ** (-_TOLERATED_SNR_DB / 10)
        loudest = max(detail, share * power)
        span_db = 10 * math.log10(loudest / usual**2) - _QUIETEST_DB
        return cls(usual, span_db, (share * detail) ** 0.5)

    def at(self, quantile: Tensor) -> Tensor:
        """Turn numbers uniform on [0, 1] into levels."""
        return self.usual * 10 ** ((_QUIETEST_DB + self.span_db * quantile**4) / 20)

    @property
    def rms(self) -> float:
        """The level that has the mean power of all levels."""
        return (
            self.at(torch.linspace(0, 1, 1000, dtype=torch.float64)).square().mean().item() ** 0.5
        )

    @property
    def tolerated(self) -> float:
        """Noise up to this level does not make a frame unusual."""
        return self.rms if self.loudest_ok is None else self.loudest_ok


def contrast(y: Tensor) -> Tensor:
    """Each frame's variance over its readings: their power, less what they have in common."""
    return y.var(1, correction=0)


class NoiseShape:
    """Noise of unit mean power: a detector's Gaussian and Poisson noise, as calibration leaves it.

    The Poisson part is drawn as a Gaussian of the same variance. Unless the detector states its
    share, every frame has a share of its own. `white` is for plain noise on the readings instead.
    """

    def __init__(self, readout: Readout, sensor: Sensor, mean: np.ndarray, white: bool) -> None:
        self._readout, self._white = readout, white
        self._absolute = readout.optics(sensor)[1]
        self._weights = np.square(readout.differences.weights)
        # Signals that go below zero are not light.
        self._mean_light = self._mean_variance(self._absolute @ mean) if mean.min() >= 0 else 0.0
        self._mean_read = self._mean_variance(np.ones(readout.size))
        detector = readout.detector
        gaussian = self._mean_read * (detector.read_noise / detector.gain) ** 2
        poisson = self._mean_light * detector.photon / abs(detector.gain)
        self.stated_power = gaussian + poisson if detector.light == "known" else 0.0
        """The mean square that the detector's own figures give, or zero."""
        self._poisson_share: float | None = None
        if self.stated_power or not self._mean_light:
            self._poisson_share = poisson and poisson / self.stated_power

    def draw(self, images: Tensor, rand: Draw, randn: Draw) -> Tensor:
        """Noise for the readings of a batch of images, (B, m)."""
        if self._white:
            return randn(self._readout.rows)
        share = rand(1) if self._poisson_share is None else self._poisson_share
        variance = (1 - share) / self._mean_read
        if self._mean_light:
            light = self._absolute.apply(images.flatten(1)).clamp(min=0)
            variance = variance + share * light / self._mean_light
        noise: Tensor = self._readout.differences.apply(variance**0.5 * randn(self._readout.size))
        return noise

    def _mean_variance(self, of_counts: np.ndarray) -> float:
        positions = self._readout.differences.positions
        return float((self._weights * of_counts[positions]).sum(1).mean())
