"""What the images' first two moments give: the linear estimate and the scale of the noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from pycsgan.operators.maps import LinearMap

Map = TypeVar("Map", Tensor, LinearMap)

_PIXELS_AT_ONCE = 2**21  # Bounds the float64 temporaries.
_SHRINKAGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 0.6, 1.0)
_PROBES = 8
_DEFAULT_SNR_DB = 40.0
_QUIETEST_DB = -5.0
# How far above the quietest level the training noise reaches, without and with a stated SNR.
_WIDE_SPAN_DB, _NARROW_SPAN_DB = 45.0, 20.0


@dataclass(frozen=True)
class NoiseLevels:
    """Standard deviations of white noise on the readings: most near `usual`, a few far above."""

    usual: float
    span_db: float

    @classmethod
    def stated(cls, power: float, snr_db: float) -> "NoiseLevels":
        """For readings with this mean square, and a known signal-to-noise ratio."""
        return cls(power**0.5 * 10 ** (-snr_db / 20), _NARROW_SPAN_DB)

    @classmethod
    def unstated(cls, variance: float) -> "NoiseLevels":
        """For readings with this variance in a typical direction."""
        return cls(variance**0.5 * 10 ** (-_DEFAULT_SNR_DB / 20), _WIDE_SPAN_DB)

    def at(self, quantile: Tensor) -> Tensor:
        """Turn numbers uniform on [0, 1] into levels."""
        return self.usual * 10 ** ((_QUIETEST_DB + self.span_db * quantile**4) / 20)

    @property
    def rms(self) -> float:
        """The level that has the mean power of all levels."""
        return (
            self.at(torch.linspace(0, 1, 1000, dtype=torch.float64)).square().mean().item() ** 0.5
        )


@dataclass(frozen=True)
class LinearModel(Generic[Map]):
    """A Gaussian model of images and readings. All tensors are float64."""

    matrix: Map
    mean: Tensor
    """The mean image, flat."""
    deviation: float
    """The root mean square of a pixel's distance from the mean image."""
    gain: Map
    """The (n, m) Wiener gain."""
    whitening: Tensor
    """The (m, m) matrix that gives noisy readings unit covariance, or m gains for unit variance."""
    noise: NoiseLevels

    @property
    def start(self) -> tuple[Map, Tensor]:
        """The weight and bias that map readings to the linear estimate."""
        return self.gain, self.mean - self.gain @ (self.matrix @ self.mean)

    @property
    def standardiser(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that map readings to zero mean and unit covariance."""
        return self.whitening, -self.whiten(self.matrix @ self.mean)

    def whiten(self, y: Tensor) -> Tensor:
        """Apply `whitening` to readings, (m,) or (B, m)."""
        return y * self.whitening if self.whitening.ndim == 1 else y @ self.whitening.T

    @property
    def noise_gain(self) -> float:
        """The root mean square of the estimate's pixels for readings of unit white noise."""
        if isinstance(self.gain, Tensor):
            return self.gain.square().sum(1).mean().sqrt().item()
        noise = torch.randn(_PROBES, len(self.matrix), generator=torch.Generator().manual_seed(0))
        return float(self.gain.apply(noise.double()).square().mean().sqrt())


def in_parts(images: Tensor) -> Sequence[Tensor]:
    """Split images into batches that are small enough to widen to float64."""
    return images.split(max(1, _PIXELS_AT_ONCE // images[0].numel()))


def mean_image(parts: Sequence[Tensor]) -> Tensor:
    """Average the batches from `in_parts`, in float64."""
    return torch.stack([part.double().sum(0) for part in parts]).sum(0) / sum(map(len, parts))


def fit_linear(
    images: Tensor, held_out: Tensor, matrix: Tensor, snr_db: float | None
) -> LinearModel[Tensor]:
    """Estimate the moments from `images`, and choose on `held_out` how far to trust them.

    The sample covariance of few images has low rank, so it is blended with a stationary one that
    has the same power spectrum. No n x n matrix is ever formed.
    """
    parts = in_parts(images)
    mean = mean_image(parts)
    sampled, power = _second_moments(parts, mean, matrix)
    if not power.any():
        raise ValueError("the training images are all the same; there is nothing to learn")
    stationary = _stationary_covariance_times(matrix, power)
    covariances = torch.stack([matrix @ sampled, matrix @ stationary])
    mean = mean.flatten()
    noise = _noise_levels(matrix, mean, covariances, snr_db)
    identity = torch.eye(len(matrix), dtype=torch.float64)
    centred = held_out.flatten(1).double() - mean
    readings = centred @ matrix.T

    def blend(shrinkage: float, level: float) -> tuple[Tensor, Tensor]:
        covariance = torch.lerp(covariances[0], covariances[1], shrinkage) + level**2 * identity
        return torch.lerp(sampled, stationary, shrinkage), covariance

    def held_out_error(shrinkage: float) -> float:
        cross, covariance = blend(shrinkage, noise.usual)
        return (torch.linalg.solve(covariance, readings.T).T @ cross.T - centred).norm().item()

    shrinkage = min(_SHRINKAGES, key=held_out_error)
    cross, covariance = blend(shrinkage, noise.usual)
    variances, axes = torch.linalg.eigh(blend(shrinkage, noise.rms)[1])
    return LinearModel(
        matrix=matrix,
        mean=mean,
        deviation=power.mean().sqrt().item(),
        gain=torch.linalg.solve(covariance, cross.T).T.contiguous(),
        # The symmetric root does not depend on the signs that a LAPACK gives the eigenvectors.
        whitening=axes * variances.rsqrt() @ axes.T,
        noise=noise,
    )


def _second_moments(parts: Sequence[Tensor], mean: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (n, m) covariance of pixels with readings, and the images' power spectrum."""
    cross, power = matrix.new_zeros(matrix.T.shape), torch.zeros_like(mean)
    for part in parts:
        centred = part.double() - mean
        flat = centred.flatten(1)
        cross.addmm_(flat.T, flat @ matrix.T)
        spectrum = torch.fft.fftn(centred, dim=tuple(range(1, centred.ndim)), norm="ortho")
        power += (spectrum.real.square() + spectrum.imag.square()).sum(0)
    count = sum(map(len, parts))
    return cross / count, power / count


def _stationary_covariance_times(matrix: Tensor, power: Tensor) -> Tensor:
    """Return ΣAᵀ for the circulant Σ whose eigenvalues are `power`."""
    axes = tuple(range(1, power.ndim + 1))
    # The floor keeps Σ invertible, so that every reading has some variance.
    power = power + 1e-6 * power.mean()
    filtered = [
        torch.fft.ifftn(
            torch.fft.fftn(rows.view(-1, *power.shape), dim=axes) * power, dim=axes
        ).real
        for rows in matrix.split(max(1, _PIXELS_AT_ONCE // power.numel()))
    ]
    return torch.cat(filtered).flatten(1).T


def _noise_levels(
    matrix: Tensor, mean: Tensor, covariances: Tensor, snr_db: float | None
) -> NoiseLevels:
    if snr_db is not None:
        power = ((matrix @ mean).square() + covariances[0].diagonal()).mean().item()
        return NoiseLevels.stated(power, snr_db)
    # With 0/1 patterns, total brightness holds nearly all the power and little of the detail. So
    # noise is set against the median direction, leaving out the null ones of repeated rows.
    variances = torch.linalg.eigvalsh(covariances[1])
    typical = variances[variances > 1e-12 * variances[-1]].median().item()
    return NoiseLevels.unstated(typical)
